// The page: verdict, matrix, filters and cases.
const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const MARKS = { failed: "✗ failed", inconclusive: "? inconclusive", known_failure: "! known failure", passed: "✓ passed", skipped: "– skipped" };
const SEVERITY = Object.keys(MARKS);
const FILTERS = ["status", "op", "dtype", "impl"];
const PAGE = 100;
const FEW = 12;
const MOST_COLUMNS = 8;

const cases = report.cases.slice().sort((a, b) => SEVERITY.indexOf(a.status) - SEVERITY.indexOf(b.status));
for (const each of cases) {
  if (each.device === "emulated") each.impl += " (emulated)";
  each.text = [each.id, each.op, each.change, ...(each.lines || []), ...each.causes.map((c) => c.cause)].join(" ").toLowerCase();
}
const distinct = (key) => [...new Set(cases.map((each) => each[key]))];
const mark = (status) => html("span", { class: `mark ${status}` }, MARKS[status]);
let matching = [];

function usage(check) {
  const ratio = check.worst_ratio === null ? Infinity : check.worst_ratio;
  const bar = html("span", { class: "bar" }, html("span", { style: `width:${Math.min(100, 100 * ratio)}%` }));
  return html("span", { class: check.status }, bar, ratio <= 1 ? `${check.rough ? "≤ " : ""}${Math.round(100 * ratio)}%` : `${figure(check.worst_ratio)} ×`);
}

function evidence(check) {
  const many = (check.shape || []).some((size) => size > 1);
  const plots = [many && check.heat_map && heatMap(check), many && check.histogram && histogram(check.histogram), check.convergence && convergence(check.convergence)];
  if (check.worst) {
    plots.push(table(["Worst elements", "Got", "Expected", "Allowed"],
      check.worst.map((e) => [`[${e.index.join(", ")}]`, figure(e.got, 8), figure(e.expected, 8), `±${figure(e.allowed, 2)}`])));
  }
  if (!plots.some(Boolean)) return [];
  return [html("h3", {}, `${check.tensor}: ${check.kind.replace("_", " ")}, order ${check.order}`), html("div", { class: "plots" }, plots.filter(Boolean))];
}

// One line for each row. The explanation has the inputs of a few elements already.
function inputs(list = []) {
  const rows = list.filter((x) => x.values.length > FEW).map((x) => {
    const width = x.shape.at(-1);
    const lines = Array.from({ length: x.values.length / width }, (_, i) => x.values.slice(i * width, (i + 1) * width).map((v) => figure(v, 8)).join("  "));
    return [html("h3", {}, `Input ${x.name}: ${x.dtype} [${x.shape.join(", ")}]`), html("pre", {}, lines.join("\n"))];
  });
  return rows.flat();
}

function rerun(command) {
  const text = html("pre", {}, command);
  const button = html("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
  return html("div", { class: "rerun" }, text, button);
}

function body(each) {
  const notes = (each.notes || []).slice();
  if (each.hunt) notes.push(`${each.hunt.trials} trials, ${each.hunt.set_aside} discarded; ${each.hunt.pairs_covered} of ${each.hunt.pairs} pairs of variations covered`);
  for (const [reason, count] of Object.entries(each.hunt?.set_aside_for || {})) notes.push(`${count} discarded: ${reason}`);
  const rows = each.checks.map((check) => [String(check.order), check.tensor, check.kind.replace("_", " "), mark(check.status),
    check.kind === "memory" ? "" : usage(check), figure(check.smallest_fault, 2), figure(check.smallest_lone_fault, 2)]);
  return html("div", { class: "body" },
    each.lines && html("pre", {}, each.lines.join("\n")),
    each.repro ? rerun(each.repro) : null,
    each.checks.flatMap(evidence),
    inputs(each.inputs),
    rows.length ? [html("h3", {}, "Checks"),
      table(["Order", "Tensor", "Check", "Status", "Budget used", "Smallest detectable relative error: overall", "on one element"], rows)] : null,
    notes.map((note) => html("p", { class: "quiet" }, note)),
    html("p", {}, html("a", { href: `#${encodeURIComponent(each.id)}` }, "Link to this case")));
}

function row(each, open) {
  const facts = [each.order >= 0 ? `order ${each.order}` : "", each.causes[0]?.cause, each.change].filter(Boolean);
  const details = html("details", {}, html("summary", {}, mark(each.status), html("span", { class: "id" }, each.id),
    html("span", { class: "quiet" }, facts.join(" · ").replaceAll("_", " "))));
  const draw = () => details.open && details.children.length === 1 && details.append(body(each));
  details.ontoggle = draw;
  details.open = open;
  draw();
  return details;
}

function showMore() {
  const list = byId("cases");
  const first = list.children.length;
  list.append(...matching.slice(first, first + PAGE).map((each, i) => row(each, first + i === 0 && (each.status === "failed" || matching.length === 1))));
  byId("more").hidden = list.children.length >= matching.length;
  byId("count").textContent = `${list.children.length} shown of ${matching.length} matching, of ${cases.length}`;
}

function show(list) {
  matching = list;
  byId("cases").replaceChildren();
  showMore();
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const chosen = FILTERS.map((key) => [key, byId(key).value]).filter(([, value]) => value !== "");
  show(cases.filter((each) => chosen.every(([key, value]) => each[key] === value) && words.every((word) => each.text.includes(word))));
}

// `group` is sorted with its worst case first.
function matrixCell(group) {
  if (!group) return html("td");
  const worst = group[0];
  const alike = group.filter((each) => each.status === worst.status).length;
  const orders = group.filter((each) => each.status === "passed").map((each) => each.order);
  const [low, high] = [orders.reduce((a, b) => Math.min(a, b), 9), orders.reduce((a, b) => Math.max(a, b), -1)];
  const reach = orders.length && worst.status === "passed" ? `, order ${low === high ? low : `${low}–${high}`}` : "";
  const broke = worst.checks.find((check) => check.status === "failed");
  const [sign, ...words] = MARKS[worst.status].split(" ");
  const count = alike === group.length ? alike : `${alike}/${group.length}`;
  const button = html("button", { type: "button", class: worst.status },
    `${sign} ${count}${worst.status === "passed" ? "" : ` ${words.join(" ")}`}${reach}${broke ? `, order ${broke.order}` : ""}`);
  button.onclick = () => {
    for (const key of FILTERS) byId(key).value = key === "status" ? "" : worst[key];
    byId("search").value = "";
    filter();
    byId("cases").querySelector("summary").focus();
  };
  return html("td", {}, button);
}

// A few implementations stand side by side. One, or many, leave the columns to the dtypes.
function drawMatrix() {
  const known = ["f64", "f32", "f16", "bf16", "f8e4m3fn", "f8e5m2"];
  const order = { dtype: distinct("dtype").sort((a, b) => known.indexOf(a) - known.indexOf(b)), impl: distinct("impl") };
  const compares = order.impl.length > 1 && order.impl.length <= MOST_COLUMNS;
  const [down, across] = compares ? ["dtype", "impl"] : ["impl", "dtype"];
  const [ops, places] = [distinct("op"), order[down]].map((list) => new Map(list.map((each, i) => [each, i])));
  const rows = new Map();
  for (const each of cases.slice().sort((a, b) => ops.get(a.op) - ops.get(b.op) || places.get(a[down]) - places.get(b[down]))) {
    const key = JSON.stringify([each.op, each[down]]);
    if (!rows.has(key)) rows.set(key, new Map());
    if (!rows.get(key).has(each[across])) rows.get(key).set(each[across], []);
    rows.get(key).get(each[across]).push(each);
  }
  byId("matrix").append(
    html("thead", {}, html("tr", {}, ["Op", compares ? "Dtype" : "Implementation", ...order[across]].map((head) => html("th", { scope: "col" }, head)))),
    html("tbody", {}, [...rows].map(([key, groups]) => html("tr", {},
      JSON.parse(key).map((name) => html("th", { scope: "row", class: "id" }, name)), order[across].map((column) => matrixCell(groups.get(column)))))));
}

function drawModel() {
  const open = (point) => {
    const each = cases.find((x) => x.name === (point.layer || "(the model)"));
    location.hash = encodeURIComponent(each.id);
  };
  const passes = [0, 1].map((order) => report.model.depth.filter((point) => point.order === order));
  byId("model").append(...report.model_lines.map((line, i) => html("p", i === 0 ? { class: "answer" } : {}, line)),
    ...passes.map((points) => depthPlot(points, open)).filter(Boolean));
  byId("model").hidden = false;
  byId("conformance").hidden = true;
}

function drawAudit() {
  const open = (each) => (location.hash = encodeURIComponent(each.id));
  byId("audit").append(html("p", { class: "answer" }, report.audit_lines.at(-1)), tolerancePlot(cases, open) ?? "",
    html("pre", {}, report.audit_lines.slice(0, -1).join("\n")));
  byId("audit").hidden = false;
  byId("conformance").hidden = true;
}

function followLink() {
  const linked = cases.filter((each) => `#${encodeURIComponent(each.id)}` === location.hash);
  if (!linked.length) return filter();
  show(linked);
  byId("cases-title").scrollIntoView();
}

const [verdictStyle, verdictText] = { 0: ["passed", "✓ verified"], 1: ["failed", "✗ failed"] }[report.exit_code] || ["inconclusive", "? not verified"];
fill(byId("verdict"), { class: verdictStyle }, [verdictText]);
byId("gaps").append(...report.gaps.map((gap) => html("li", { class: "inconclusive" }, `Not verified: ${gap}`)),
  ...(report.gone || []).slice(0, PAGE).map((id) => html("li", {}, `Gone since the baseline: ${id}`)));
byId("about").append(html("p", {}, `opcheck ${report.program_version} · seed ${report.seed ?? "of each case"} · ${report.hardware}`),
  ...Object.entries(report.plugins || {}).map(([name, hash]) => html("p", {}, `${name}: `, html("code", {}, hash))));
for (const key of FILTERS) {
  byId(key).append(html("option", { value: "" }, "all"), ...distinct(key).map((value) => html("option", { value }, value)));
}
byId("filters").oninput = filter;
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onreset = () => setTimeout(filter);
byId("more").onclick = showMore;
addEventListener("hashchange", followLink);
if (report.model) drawModel();
else if (report.audit_lines.length) drawAudit();
else drawMatrix();
followLink();

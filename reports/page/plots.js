"use strict";
// Elements and plots. Text is only ever set as text, never parsed.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// JSON has no infinity: a ratio that is null is not finite.
function figure(x, digits = 3) {
  if (x === undefined) return "";
  if (x === null) return "∞";
  if (typeof x === "string" || x === 0) return String(x);
  const size = Math.abs(x);
  return size < 1e-3 || size >= 1e6 ? x.toExponential(digits - 1) : String(Number(x.toPrecision(digits)));
}

function table(heads, rows) {
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, html("tr", {}, heads.map((head) => html("th", { scope: "col" }, head)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))))));
}

function plot(width, height, caption, parts) {
  return html("figure", {},
    svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption }, parts),
    html("figcaption", {}, caption));
}
const label = (x, y, text, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, String(text));

function heatMap(check) {
  const map = check.heat_map;
  const shape = check.shape || [];
  const left = 38, top = 16;
  const across = Math.min(24, 288 / map.columns), down = Math.min(24, 192 / map.rows);
  const parts = [];
  map.cells.forEach((cell, at) => {
    const ratio = cell === null ? Infinity : cell;
    const x = left + (at % map.columns) * across, y = top + Math.floor(at / map.columns) * down;
    const opacity = ratio > 1 ? Math.min(1, 0.55 + Math.log10(ratio) / 6) : 0.06 + 0.4 * ratio;
    parts.push(svg("rect", { x, y, width: across, height: down, class: ratio > 1 ? "hot" : "cool", opacity, "shape-rendering": "crispEdges" }));
    if (ratio > 1) {
      parts.push(svg("circle", { cx: x + across / 2, cy: y + down / 2, r: Math.min(2.5, Math.min(across, down) / 4), class: "dot" }));
    }
  });
  const width = across * map.columns, height = down * map.rows;
  parts.push(svg("rect", { x: left, y: top, width, height, class: "axis" }), label(left, 11, 0, "start"), label(left - 4, top + 10, 0, "end"));
  if (map.columns > 1) parts.push(label(left + width, 11, shape[shape.length - 1] - 1, "end"));
  if (map.rows > 1) parts.push(label(left - 4, top + height, shape.slice(0, -1).reduce((a, b) => a * b, 1) - 1, "end"));
  const pooled = map.rows_per_cell * map.columns_per_cell > 1 ? ` Each cell is the worst of ${map.rows_per_cell} × ${map.columns_per_cell}.` : "";
  return plot(left + width + 2, top + height + 4, `Error divided by the budget, across [${shape.join(", ")}]. Dotted cells are over budget.${pooled}`, parts);
}

function histogram(counts) {
  const step = 32, base = 130, within = 4;
  const tallest = Math.log10(1 + Math.max(...counts));
  const parts = [];
  counts.forEach((count, i) => {
    const height = (100 * Math.log10(1 + count)) / tallest;
    parts.push(svg("rect", { x: i * step + 2, y: base - height, width: step - 4, height, class: i < within ? "cool" : "hot" }));
    if (count > 0) parts.push(label((i + 0.5) * step, base - height - 4, count < 1e4 ? count : `${Math.round(count / 1e3)}k`));
    if (i % 2 === 0 && i > 0) parts.push(label(i * step, base + 14, figure(10 ** (i - within))));
  });
  parts.push(svg("path", { d: `M0 ${base}H${counts.length * step}`, class: "axis" }),
    svg("path", { d: `M${within * step} 14V${base}`, class: "limit" }), label(within * step, 10, "budget"));
  return plot(counts.length * step, base + 20, "Histogram of each element's error divided by its budget, on log scales.", parts);
}

function convergence(all) {
  const points = all.filter((point) => point.step > 0 && point.gap > 0 && point.allowed > 0);
  if (points.length < 2) return null;
  const scale = (values, from, to) => {
    const low = Math.floor(Math.log10(Math.min(...values))), high = Math.floor(Math.log10(Math.max(...values))) + 1;
    return { low, high, at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low) };
  };
  const x = scale(points.map((point) => point.step), 42, 270);
  const y = scale(points.flatMap((point) => [point.gap, point.allowed]), 130, 12);
  const line = (key, style) => svg("polyline", { points: points.map((p) => `${x.at(p.step)},${y.at(p[key])}`).join(" "), class: style });
  return plot(290, 150, "The difference between the kernel's gradient and the finite difference (solid), and the allowed difference (dashed), at each step size. A right gradient lies below the dashed line.", [
    svg("path", { d: "M42 12V130H270", class: "axis" }), line("allowed", "limit"), line("gap", "curve"),
    label(38, 16, `1e${y.high}`, "end"), label(38, 130, `1e${y.low}`, "end"),
    label(42, 144, `1e${x.low}`), label(156, 144, "step"), label(270, 144, `1e${x.high}`)]);
}

// One mark for each tensor of a pass through a model. `open` is called with the point that is clicked.
function depthPlot(all, open) {
  const isShown = (x) => x > 0 && Number.isFinite(x);
  const points = all.filter((point) => isShown(point.own_error) || point.status === "failed");
  const values = points.flatMap((point) => [point.own_error, point.budget, point.total_error]).filter(isShown);
  if (!values.length) return null;
  const [width, height, left, right, top, bottom] = [1100, 310, 46, 1090, 26, 270];
  const high = Math.ceil(Math.log10(values.reduce((a, b) => Math.max(a, b))));
  const low = Math.max(high - 18, Math.min(high - 1, Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))))));
  const y = (value) => isShown(value) ? bottom + ((top - bottom) * Math.max(0, Math.log10(value) - low)) / (high - low) : top;
  const step = (right - left) / points.length;
  const x = (i) => left + (i + 0.5) * step;
  const parts = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 10)) {
    parts.push(svg("path", { d: `M${left} ${y(10 ** power)}H${right}`, class: "axis" }), label(left - 4, y(10 ** power) + 4, `1e${power}`, "end"));
  }
  let block, free = 0;
  points.forEach((point, i) => {
    const name = point.layer.match(/[^.]*\.?\d+(?=\.|$)/)?.[0] ?? point.layer.split(".").at(-1);
    if (name !== block && x(i) > free && x(i) + 6 * name.length < width) {
      parts.push(svg("path", { d: `M${x(i)} ${bottom}v5`, class: "limit" }), label(x(i), bottom + 17, name, "start"));
      free = x(i) + 7 * name.length + 10;
    }
    block = name;
  });
  const having = (key) => points.map((point, i) => [x(i), point[key]]).filter(([, value]) => isShown(value));
  const reach = Math.min(8, Math.max(1.5, step / 2));
  parts.push(svg("path", { d: having("budget").map(([at, value]) => `M${at - reach} ${y(value)}h${2 * reach}`).join(""), class: "budget" }),
    svg("polyline", { points: having("total_error").map(([at, value]) => `${at},${y(value)}`).join(" "), class: "total" }));
  points.forEach((point, i) => {
    const isWrong = point.status === "failed";
    const dot = svg("circle", { cx: x(i), cy: y(point.own_error), r: isWrong ? 5 : 2, class: `${isWrong ? "hot" : "cool"} link` },
      svg("title", {}, `${point.tensor}: own error ${figure(point.own_error, 2)}, budget ${figure(point.budget, 2)}`));
    dot.onclick = () => open(point);
    parts.push(dot);
  });
  const isBackward = all[0].order > 0;
  parts.push(svg("circle", { cx: left + 4, cy: 9, r: 2, class: "cool" }), label(left + 12, 13, "own error", "start"),
    svg("circle", { cx: left + 94, cy: 9, r: 5, class: "hot" }), label(left + 104, 13, "wrong", "start"),
    svg("path", { d: `M${left + 160} 9h12`, class: "budget" }), label(left + 178, 13, "budget", "start"),
    isBackward ? [] : [svg("path", { d: `M${left + 240} 9h16`, class: "total" }), label(left + 262, 13, "accumulated error", "start")]);
  const figureOfPass = plot(width, height - 16, `The ${isBackward ? "backward" : "forward"} pass, from left to right. Each error is a root mean square, relative to its tensor. ` +
    "A layer's own error is measured on the inputs that it really had. A few wrong elements can fail a layer that lies below its budget here.", parts.flat());
  figureOfPass.className = "depth";
  return figureOfPass;
}

// Comparisons that fall on the same spot share a dot, which leads to the worst of them.
function tolerancePlot(cases, open) {
  const shown = cases.filter(({ audit }) => audit.needed > 0 && audit.accepted > 0);
  if (!shown.length) return null;
  const [width, height, left, right, top, bottom] = [760, 440, 70, 740, 30, 396];
  const scale = (values, from, to) => {
    const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
    const high = Math.floor(Math.log10(values.reduce((a, b) => Math.max(a, b)))) + 1;
    const ticks = Array.from({ length: high - low + 1 }, (_, i) => low + i).filter((_, i) => i % Math.ceil((high - low) / 12) === 0);
    return { low, high, ticks, at: (value) => Math.round(from + ((to - from) * (Math.log10(value) - low)) / (high - low)) };
  };
  const x = scale(shown.map(({ audit }) => audit.needed), left, right);
  const y = scale([...shown.map(({ audit }) => audit.accepted), 10 ** x.low, 10 ** x.high / 2], bottom, top);
  const parts = [
    ...x.ticks.flatMap((p) => [svg("path", { d: `M${x.at(10 ** p)} ${top}V${bottom}`, class: "axis" }), label(x.at(10 ** p), bottom + 14, `1e${p}`)]),
    ...y.ticks.flatMap((p) => [svg("path", { d: `M${left} ${y.at(10 ** p)}H${right}`, class: "axis" }), label(left - 4, y.at(10 ** p) + 4, `1e${p}`, "end")]),
    svg("path", { d: `M${left} ${y.at(10 ** x.low)}L${right} ${y.at(10 ** x.high)}`, class: "limit" }),
    label((left + right) / 2, height - 8, "the error that a right kernel needs"),
    fill(label(0, 0, "the error that the test accepts"), { transform: `translate(14 ${(top + bottom) / 2}) rotate(-90)` }, []),
    svg("circle", { cx: left + 4, cy: 9, r: 3, class: "cool" }), label(left + 12, 13, "right", "start"),
    svg("circle", { cx: left + 64, cy: 9, r: 5, class: "hot" }), label(left + 74, 13, "wrong", "start"),
    svg("path", { d: `M${left + 130} 9h16`, class: "limit" }), label(left + 152, 13, "a tolerance that just fits", "start")];
  const dots = new Map();
  for (const each of shown) {
    const [cx, cy, isWrong] = [x.at(each.audit.needed), y.at(each.audit.accepted), each.status === "failed"];
    if (dots.has(`${cx} ${cy}`)) continue;
    const dot = svg("circle", { cx, cy, r: isWrong ? 5 : 3, class: `${isWrong ? "hot" : "cool"} link` }, svg("title", {}, `${each.id}: ${each.reason}`));
    dot.onclick = () => open(each);
    dots.set(`${cx} ${cy}`, dot);
  }
  const whole = plot(width, height, "Each dot is a comparison, and each error is relative to a typical element. " +
    "The higher a dot lies above the dashed line, the larger the faults that its test would miss.", [...parts, ...[...dots.values()].reverse()]);
  whole.className = "depth";
  return whole;
}

#include "checker/cli/options.h"

#include <boost/program_options.hpp>
#include <charconv>

#include "checker/run/shards.h"
#include "checker/worker/python.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

namespace po = boost::program_options;
using Words = std::vector<std::string>;

constexpr const char* kExitCodes = R"(Exit codes:
  0  something was verified and nothing failed
  1  a case failed
  2  bad arguments, a bad spec, a kernel that does not compile or load, an unwritable report
  3  nothing failed, but something was not verified
)";

constexpr std::array kFormats{"json", "html", "junit", "markdown"};
constexpr int kStyle = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;

struct CommandHelp {
  const char* name;
  const char* operands;
  const char* summary;
};

constexpr std::array<CommandHelp, 7> kCommands{{
    {"run", "SPEC_OR_DIR...", "Check the kernels on the cases of the specs."},
    {"hunt", "SPEC_OR_DIR...",
     "Vary each case's shapes and values to find one that fails, and make that as small as "
     "possible."},
    {"compare", "RECORDED --reference torch:FILE.py:NAME --inputs FILE",
     "Find the first wrong layer in an ONNX file, or in a model's saved activations."},
    {"list", "[SPEC_OR_DIR...]",
     "Validate the specs and list their cases. Without a spec, list the ops and implementations."},
    {"trace", "SPEC",
     "Print the spec with each Python reference replaced by a formula, so that it runs without "
     "Python."},
    {"report", "JSON...", "Merge saved reports and render them again."},
    {"init", "OP", "Write a spec and a working kernel to start from."},
}};

std::string general_help() {
  std::string text =
      "opcheck tells you whether a tensor kernel is right, to its third derivative.\n\nUsage:\n";
  for (const CommandHelp& each : kCommands)
    text += cat("  opcheck ", each.name, " ", each.operands, "\n      ", each.summary, "\n");
  return cat(text,
             "  opcheck --version\n\nStart with:  opcheck init linear && opcheck run linear.json\n",
             "Each command has --help.\n\n", kExitCodes);
}

po::typed_value<std::string>* one(const char* name) {
  return po::value<std::string>()->value_name(name);
}

po::options_description describe(const std::string& command) {
  po::options_description all("Options", 100, 70);
  const bool runs = command == "run" || command == "hunt";
  auto add = all.add_options();
  if (runs || command == "list") {
    add("impl", po::value<Words>()->value_name("IMPL"),
        "Check this implementation instead of the one that each case names. May be repeated. It is "
        "a plug-in (FILE.so, .c, .cpp or .cu), a Python function (torch:FILE.py[:FUNCTION], or "
        "likewise jax, paddle, mindspore or numpy), a framework's own op (torch, jax, paddle or "
        "mindspore), aot:FILE:FUNCTION, or one of opcheck's own (cpu, cuda or onednn).");
    add("filter", po::value<Words>()->value_name("GLOB"),
        "Select the cases whose id matches, with or without its @impl suffix. The only wildcards "
        "are * and ?. May be repeated.");
    add("shard", one("I/N|auto"),
        "Split the cases into N parts and select part I, counted from 1. auto takes both numbers "
        "from MPI or Slurm.");
  }
  if (runs || command == "list" || command == "trace") {
    add("order", one("N"),
        "Override the highest derivative to check, from 0 (the forward pass alone) to 3.");
    add("dtype", one("TYPE"), "Override each case's dtype, as in f32 or bf16.");
  }
  if (runs) {
    add("device", one("DEVICE"),
        "Where the kernels run: cpu, cuda, or emulated, which runs CUDA code on the CPU.");
    add("seed", one("N"), "Override the random seed of each case.");
    add("jobs,j", one("N"), "How many cases run in parallel. Default: the number of processors.");
    add("gpu-jobs", one("N"), "How many of the parallel cases may use a GPU. Default: 4.");
    add("timeout", one("SECONDS"), "The time limit for one call of a kernel. Default: 120.");
    add("memory", one("GB"), "The memory limit for all running cases. Default: the machine's.");
    add("dump", one("DIR"), "Save the tensors of each failing call in this folder, as .npy files.");
  }
  if (command == "hunt") {
    add("trials", one("N"),
        "How many variants of each case to try. Default: 300, or no limit with --time.");
    add("time", one("SECONDS"),
        "The search time, shared by all cases. Shrinking a failure takes extra time.");
    add("found", one("DIR"),
        "The folder for the specs that reproduce failures. Default: opcheck-found.");
  }
  if (command == "compare") {
    add("reference", one("NAME"),
        "The original model, as torch:FILE.py:NAME. NAME is a module, a function of the inputs, or "
        "a function without parameters that returns a module.");
    add("inputs", one("FILE"),
        "The model's arguments by name, in a .safetensors file, a .npz file or a folder of .npy "
        "files. A single .npy file gives the first argument.");
    add("dtype", one("TYPE"),
        "The dtype that the model computes in. Default: the narrowest that holds the recorded "
        "values.");
    add("precision", one("JSON"),
        R"(The roundings that the model may make, such as {"multiply": "tf32"}.)");
    add("device", one("cpu|cuda"), "Where the model ran. Tensor cores round differently.");
    add("order", one("N"), "1 adds the backward pass. Only opcheck.compare can record one.");
    add("memory", one("GB"), "The memory limit for one layer. Default: the machine's.");
  }
  if (runs || command == "report" || command == "compare") {
    add("json", one("FILE"),
        "Write a JSON report. In any report's name, %s stands for the shard's number.");
    add("html", one("FILE"), "Write an HTML report, as one file that opens offline.");
    add("junit", one("FILE"), "Write JUnit XML.");
    add("markdown", one("FILE"), "Write a summary for a pull request.");
    add("baseline", one("JSON"), "Mark cases as newly failing, fixed or gone since this report.");
    add("strict",
        "Exit with 3 if anything was not verified, such as a skipped case, or if a case does not "
        "state its impl and order.");
    add("verbose,v", "List every check, with the smallest error that it would have caught.");
  }
  if (command == "init")
    add("lang", one("LANG"), "The kind of kernel: cpp (default), cuda, gtest, torch or jax.");
  add("help,h", "Show this.");
  return all;
}

class Given {
 public:
  explicit Given(po::variables_map values) : values_(std::move(values)) {}

  bool has(const char* name) const { return values_.count(name) > 0; }
  std::string text(const char* name, const std::string& otherwise = "") const {
    return has(name) ? values_[name].as<std::string>() : otherwise;
  }
  Words list(const char* name) const { return has(name) ? values_[name].as<Words>() : Words{}; }

  // Boost would wrap -1 round to a large unsigned number.
  template <class T>
  std::optional<T> number(const char* name, bool may_be_zero = false) const {
    if (!has(name)) return std::nullopt;
    const std::string word = text(name);
    T value{};
    const auto [end, failed] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (failed != std::errc() || end != word.data() + word.size() || !(value > 0 || may_be_zero)) {
      throw Error(cat("--", name, " takes a ", std::is_integral_v<T> ? "whole " : "", "number ",
                      may_be_zero ? "from 0" : "above 0", ", but is \"", word, "\"."));
    }
    return value;
  }

 private:
  po::variables_map values_;
};

Given parse(const Words& words, const po::options_description& described) {
  po::options_description all;
  all.add(described).add_options()("operand", po::value<Words>());
  po::positional_options_description operands;
  operands.add("operand", -1);
  po::variables_map values;
  try {
    po::store(po::command_line_parser(words).options(all).positional(operands).style(kStyle).run(),
              values);
  } catch (const po::unknown_option& error) {
    Words known;
    for (const auto& option : described.options()) known.push_back("--" + option->long_name());
    const std::string name = error.get_option_name();
    throw Error(
        cat("unknown option ", name, ". ", suggestion(name.substr(0, name.find('=')), known)));
  } catch (const po::error& error) {
    throw Error(cat(error.what(), "."));
  }
  return Given(values);
}

// Plain "opcheck" if the PATH leads here.
std::string own_name(const std::string& called) {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code ignored;
    if (std::filesystem::equivalent(folder + "/opcheck", program_path(), ignored)) return "opcheck";
  }
  return environment("OPCHECK_NAME", called);
}

void number_reports(Options& options) {
  for (auto& [format, file] : options.files) {
    if (const size_t at = file.find("%s"); at != std::string::npos)
      file.replace(at, 2, std::to_string(options.selection.shard.value_or(Shard{}).index));
  }
}

void read_values(const Given& given, Options& options) {
  options.operands = given.list("operand");
  options.selection = {
      given.list("impl"), given.list("filter"), {}, given.number<uint64_t>("seed", true)};
  if (given.has("device")) {
    options.selection.device = device_named(lower_case(given.text("device")));
    if (!options.selection.device)
      throw Error(
          cat("--device takes cpu, cuda or emulated, but is \"", given.text("device"), "\"."));
  }
  if (given.has("shard")) options.selection.shard = parse_shard(given.text("shard"));
  options.schedule.jobs = given.number<int>("jobs").value_or(processor_count());
  options.schedule.gpu_jobs = given.number<int>("gpu-jobs").value_or(4);
  options.reading = {std::make_shared<References>(python_importers()),
                     given.number<int>("order", true)};
  options.reading.is_from_front_end = !environment("OPCHECK_CALLER_WROTE_SPEC").empty();
  if (const std::string file = environment("OPCHECK_CALLER_CHANGES"); !file.empty())
    options.reading.changes = read_file(file);
  if (given.has("order") && (options.reading.order < 0 || options.reading.order > kMaxOrder))
    throw Error(cat("--order takes 0 to ", kMaxOrder, ", but is ", given.text("order"), "."));
  if (given.has("dtype")) {
    options.reading.dtype = parse_dtype(given.text("dtype"));
    if (!is_float(options.reading.dtype.value_or(DType::kBool)))
      throw Error(cat("--dtype takes a floating-point type, such as f32 or bf16, but is \"",
                      given.text("dtype"), "\"."));
  }
  options.schedule.timeout = given.number<double>("timeout").value_or(options.schedule.timeout);
  options.schedule.memory = 1e9 * given.number<double>("memory").value_or(memory_available() / 1e9);
  options.timeout_given = given.has("timeout");
  options.dump = given.text("dump");
  options.hunt = {given.number<int64_t>("trials"), given.number<double>("time"),
                  given.text("found", "opcheck-found")};
  options.found_given = given.has("found");
  for (const char* format : kFormats) {
    if (given.has(format)) options.files[format] = given.text(format);
  }
  number_reports(options);
  options.reference = given.text("reference");
  options.inputs = given.text("inputs");
  options.precision = given.text("precision");
  options.baseline = given.text("baseline");
  options.strict = given.has("strict");
  options.verbose = given.has("verbose");
  options.language = lower_case(given.text("lang", options.language));
}

}  // namespace

Options salvage_options(const Words& words) {
  Options options{.command = words.size() > 1 ? words[1] : ""};
  if (!contains(std::array{"run", "hunt", "report", "compare"}, options.command)) return options;
  try {
    const po::options_description described = describe(options.command);
    po::command_line_parser parser(Words(words.begin() + 2, words.end()));
    std::optional<std::string> shard;
    for (const po::option& each :
         parser.options(described).allow_unregistered().style(kStyle).run().options) {
      if (each.value.empty()) continue;
      if (each.string_key.empty()) options.operands.push_back(each.value[0]);
      if (contains(kFormats, each.string_key)) options.files[each.string_key] = each.value[0];
      if (each.string_key == "baseline") options.baseline = each.value[0];
      if (each.string_key == "shard") shard = each.value[0];
    }
    if (shard) options.selection.shard = parse_shard(*shard);
    number_reports(options);
  } catch (const std::exception&) {
    return options;
  }
  return options;
}

Options parse_options(const Words& words) {
  Options options{.command = words.size() > 1 ? words[1] : "", .program = own_name(words.at(0))};
  if (options.command.empty()) throw Error("no command was given.\n\n" + general_help());
  if (contains(std::array{"--help", "-h", "help"}, options.command)) options.help = general_help();
  if (options.command == "--version") options.help = "opcheck " OPCHECK_VERSION "\n";
  if (!options.help.empty()) return options;
  const auto* command = std::ranges::find(kCommands, options.command, &CommandHelp::name);
  if (command == kCommands.end()) {
    Words known;
    for (const CommandHelp& each : kCommands) known.emplace_back(each.name);
    throw Error(
        cat("unknown command \"", options.command, "\". ", suggestion(options.command, known)));
  }
  const po::options_description described = describe(options.command);
  const Given given = parse({words.begin() + 2, words.end()}, described);
  const std::string usage =
      cat("Usage: opcheck ", command->name, " ", command->operands, " [options]");
  if (given.has("help")) {
    options.help = cat(usage, "\n", command->summary, "\n\n", described, "\n", kExitCodes);
    return options;
  }
  read_values(given, options);
  if ((options.operands.empty() && options.command != "list") ||
      (options.operands.size() > 1 &&
       (options.command == "init" || options.command == "compare")) ||
      (options.command == "compare" && options.reference.empty())) {
    throw Error(cat(command->name, " needs ", command->operands, "\n", usage));
  }
  return options;
}

}  // namespace opcheck

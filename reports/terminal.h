// Results as they come: a progress bar on a terminal, plain lines in a log.
#pragma once

#include <ostream>

#include "reports/gate.h"

namespace opcheck {

struct TerminalOptions {
  bool interactive = false;  // draw a bar in place of a line for each pass
  bool colour = false;
  bool verbose = false;  // list every check
};

class Terminal {
 public:
  Terminal(std::ostream& out, TerminalOptions options) : out_(out), options_(options) {}

  void add(const CaseResult& result);
  // The cases of a finished run. Of a model or an audit, only the first few that did not pass.
  void add_all(const Report& report);
  void progress(size_t done, size_t total);
  // What a long case is doing. In a log it is a line on `log`, so that results stay apart.
  void activity(const std::string& id, const std::string& text, std::ostream& log);
  bool is_interactive() const { return options_.interactive; }
  void finish(const Report& report, const Verdict& verdict);

 private:
  std::string painted(const std::string& text, Status status) const;
  void clear_bar();

  std::ostream& out_;
  TerminalOptions options_;
  bool bar_shown_ = false;
  size_t done_ = 0;
  size_t total_ = 0;
  int failures_ = 0;
  std::map<std::string, int64_t> skips_;  // by reason
};

}  // namespace opcheck

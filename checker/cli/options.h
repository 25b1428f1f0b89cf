// The command line.
#pragma once

#include "checker/hunt/hunt.h"
#include "checker/run/schedule.h"
#include "specs/spec.h"

namespace opcheck {

struct Options {
  std::string command;
  std::string program;  // how to call this program again
  std::string help;     // if it was asked for
  std::vector<std::string> operands;

  ReadOptions reading;
  Selection selection;
  ScheduleOptions schedule;
  bool timeout_given = false;
  std::filesystem::path dump;
  HuntOptions hunt;
  bool found_given = false;

  std::map<std::string, std::string> files;  // by format
  std::string baseline;
  bool strict = false;
  bool verbose = false;

  // Of compare.
  std::string reference;
  std::string inputs;
  std::string precision;  // in JSON

  std::string language = "cpp";  // of init
};

// `words` begins with the program's name. Throws Error.
Options parse_options(const std::vector<std::string>& words);

// Of words that it refuses: the command, the operands, the reports and the baseline, if they show.
Options salvage_options(const std::vector<std::string>& words);

}  // namespace opcheck

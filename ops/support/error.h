#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace opcheck {

// Something that the user can mend. Our own mistakes are `std::logic_error`s.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An op cannot take this input or attribute. The spec reader turns the name into a position.
class ArgumentError : public Error {
 public:
  ArgumentError(std::string argument, const std::string& message)
      : Error(message), argument_(std::move(argument)) {}
  const std::string& argument() const { return argument_; }

 private:
  std::string argument_;
};

// The op has no value on this data, or is too large at these sizes, though its shapes are right.
class UnfitData : public Error {
 public:
  using Error::Error;
};

inline void ensure(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace opcheck

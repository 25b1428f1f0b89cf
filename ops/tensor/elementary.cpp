#include "ops/tensor/elementary.h"

#include "ops/tensor/functions.h"

namespace opcheck::elementary {

Values exp2(const Values& x) {
  return map([](double a) { return std::exp2(a); }, x);
}
Values expm1(const Values& x) {
  return map([](double a) { return std::expm1(a); }, x);
}
Values log(const Values& x) {
  return map([](double a) { return std::log(a); }, x);
}
Values log2(const Values& x) {
  return map([](double a) { return std::log2(a); }, x);
}
Values log10(const Values& x) {
  return map([](double a) { return std::log10(a); }, x);
}
Values log1p(const Values& x) {
  return map([](double a) { return std::log1p(a); }, x);
}
Values sin(const Values& x) {
  return map([](double a) { return std::sin(a); }, x);
}
Values cos(const Values& x) {
  return map([](double a) { return std::cos(a); }, x);
}
Values tan(const Values& x) {
  return map([](double a) { return std::tan(a); }, x);
}
Values sinh(const Values& x) {
  return map([](double a) { return std::sinh(a); }, x);
}
Values cosh(const Values& x) {
  return map([](double a) { return std::cosh(a); }, x);
}
Values erf(const Values& x) {
  return map([](double a) { return std::erf(a); }, x);
}
Values erfc(const Values& x) {
  return map([](double a) { return std::erfc(a); }, x);
}
Values exp(const Values& x) {
  return map([](double a) { return vectorised::exp(a); }, x);
}
Values tanh(const Values& x) {
  return map([](double a) { return vectorised::tanh(a); }, x);
}
Values pow(const Values& x, const Values& exponent) {
  return map([](double a, double b) { return std::pow(a, b); }, x, exponent);
}

}  // namespace opcheck::elementary

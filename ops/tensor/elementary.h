// The elementary functions on arrays, right to the last place or two over their whole range. An
// element's bits depend on its value alone, wherever it stands.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck::elementary {

Values exp(const Values& x);
Values exp2(const Values& x);
Values expm1(const Values& x);
Values log(const Values& x);
Values log2(const Values& x);
Values log10(const Values& x);
Values log1p(const Values& x);
Values sin(const Values& x);
Values cos(const Values& x);
Values tan(const Values& x);
Values sinh(const Values& x);
Values cosh(const Values& x);
Values tanh(const Values& x);
Values asin(const Values& x);
Values acos(const Values& x);
Values atan(const Values& x);
Values asinh(const Values& x);
Values acosh(const Values& x);
Values atanh(const Values& x);
Values cbrt(const Values& x);
Values atan2(const Values& y, const Values& x);
Values erf(const Values& x);
Values erfc(const Values& x);
Values pow(const Values& x, const Values& exponent);

}  // namespace opcheck::elementary

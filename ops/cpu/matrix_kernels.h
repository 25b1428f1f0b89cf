// The five matrix ops and their derivatives, written out by hand so that they are a witness
// independent of the graph.
//
// Each is out = f(z), with z = P(x, y) + B(c), where P is bilinear and B a scaled broadcast. Write
// Px and Py for P's adjoints in x and y, and B* for B's. With f', f'' and f''' taken at z:
//
//   order 1, given v:           g = v f'
//       dx = Px(g, y)                        dy = Py(x, g)                        dc = B*(g)
//   order 2, given a, b, e:     t = P(a, y) + P(x, b) + B(e),  h = v f'' t
//       d2x = Px(h, y) + Px(g, b)            d2y = Py(x, h) + Py(a, g)            d2c = B*(h)
//       d2v = f' t
//   order 3, given p, q, r, w:  s = P(p, y) + P(x, q) + B(r),  m = P(p, b) + P(a, q)
//                               k = v (f''' t s + f'' m) + w f'' t,  j = v f'' s + w f'
//       d3x = Px(k, y) + Px(j, b) + Px(h, q) d3y = Py(x, k) + Py(a, j) + Py(p, h) d3c = B*(k)
//       d3v = f'' t s + f' m
//       d3a = Px(j, y) + Px(g, q)            d3b = Py(x, j) + Py(p, g)            d3e = B*(j)
#pragma once

#include "ops/library/program.h"

namespace opcheck {

// The outputs of one order, by slot. The product and the sum with the bias are rounded to
// `step_format`, as unfused kernels would store them.
template <class T>
std::vector<Array<T>> matrix_kernel(const Program& program, int order,
                                    const std::vector<Array<T>>& inputs, const Format& step_format);

}  // namespace opcheck

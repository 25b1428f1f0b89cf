// The instructions of tensor cores: mma, wmma, ldmatrix and movmatrix.
//
// A matrix is spread over a warp in tiles of 8 rows. Each row of a tile lies in 4 lanes, which hold
// a run of neighbouring elements each: as many as fit a register, or 2 of an accumulator. Tiles are
// numbered down the columns. B is held as its transpose.
#include <charconv>

#include "emulator/instructions/memory.h"
#include "ops/tensor/tensor_core.h"

namespace opcheck::emulator {
namespace {

constexpr int kMostElements = 1024;
using Matrix = std::array<double, kMostElements>;

struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

MatrixShape take_shape(Decoder& s) {
  const std::string word(s.take_starting("m"));
  const auto number_after = [&](char letter) {
    int number = 0;
    std::from_chars(&word[word.find(letter) + 1], &word[word.size()], number);
    return number;
  };
  const MatrixShape shape{number_after('m'), number_after('n'), number_after('k')};
  for (const int size : {shape.m, shape.n, shape.k}) require(size >= 4 && size <= 64);
  return shape;
}

class Fragment {
 public:
  // Where one element of the matrix lies in a lane, for lane 0.
  struct Slot {
    Register holder;
    int shift;
    int row;
    int column;
  };

  // wmma's fragments of f16 always have 8 registers, and repeat their tiles to fill them.
  Fragment(const Type& type, int rows, int columns, bool is_accumulator,
           const std::vector<Register>& registers)
      : type(type),
        rows(rows),
        columns(columns),
        run(is_accumulator ? 2 : std::max(32 / type.bits, 1)) {
    const int per_register = std::max(32 / type.bits, 1);
    require(type.elements == 1 && rows % 8 == 0 && columns % (4 * run) == 0 &&
            rows * columns <= kMostElements);
    distinct_ = rows * columns / kWarpSize;
    require(std::ssize(registers) * per_register >= distinct_);
    for (int i = 0; i < std::ssize(registers) * per_register; ++i) {
      const int tile = i % distinct_ / run;
      slots.push_back({registers[i / per_register], i % per_register * type.bits,
                       tile % (rows / 8) * 8, (tile / (rows / 8) * 4 * run) + (i % run)});
    }
  }

  int row_of(const Slot& slot, int lane) const { return slot.row + (lane / 4); }
  int column_of(const Slot& slot, int lane) const { return slot.column + (lane % 4 * run); }
  std::span<const Slot> distinct() const { return std::span(slots).first(distinct_); }

  void set(Warp& warp, const Slot& slot, int lane, u64 bits) const {
    u64& held = warp.write(slot.holder)[lane];
    held = (held & low_bits(slot.shift)) | (bits & low_bits(type.bits)) << slot.shift;
  }

  // Row after row, or column after column. A tensor core ignores the low bits of a tf32.
  void gather(const Warp& warp, bool transposes, Matrix& matrix) const {
    const u64 kept = type.is("tf32") ? ~low_bits(13) : ~u64{0};
    const Widen widen(type);
    for (const Slot& slot : distinct()) {
      const Lanes& held = warp.read(slot.holder);
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const int row = row_of(slot, lane);
        const int column = column_of(slot, lane);
        const u64 bits = held[lane] >> slot.shift & kept;
        matrix[transposes ? (column * rows) + row : (row * columns) + column] =
            type.is_float() ? number_in(type, bits)
                            : static_cast<double>(static_cast<int64_t>(widen(bits)));
      }
    }
  }

  const Type& type;
  int rows;
  int columns;
  int run;
  std::vector<Slot> slots;

 private:
  int distinct_ = 0;
};

// All 32 lanes must take part.
Step of_whole_warp(Decoder& s, std::function<void(Warp&)> action) {
  require(s.take("sync"));
  s.take("aligned");
  const auto finish = [action = std::move(action)](Warp& warp, Mask lanes, Mask, const Lanes&) {
    if (lanes != kAllLanes)
      warp.stop(Fault::Kind::kBarrier, first_lane(lanes),
                "lacks some lanes of its warp for a matrix instruction");
    action(warp);
    warp.clock().synchronise(kAllLanes, true);
  };
  return meeting({"matrix instruction", s.constant(kAllLanes), s.constant(0), finish});
}

// Integers and f64 are added one term after another.
void multiply_matrices(const MatrixShape& shape, const Type& type, const Matrix& a, const Matrix& b,
                       Matrix& c) {
  const bool is_cut = type.is_float() && type.bits < 64;
  const int least = is_cut ? type.format->min_exponent : 0;
  const CoreSums sums{type.is("tf32") ? kA100Tf32 : kA100Half, 0, {least, least}};
  for (int i = 0; i < shape.m; ++i) {
    const std::span<const double> row(&a[i * shape.k], shape.k);
    const std::span<double> totals(&c[i * shape.n], shape.n);
    if (is_cut) accumulate_row(sums, row, b.data(), totals);
    for (int k = 0; k < shape.k && !is_cut; ++k) {
      for (int j = 0; j < shape.n; ++j)
        totals[j] = std::fma(row[k], b[(k * shape.n) + j], totals[j]);
    }
  }
}

// The types are those of d, a, b and c. wmma names only the first and the last if the others are
// f16.
Step multiply_fragments(Decoder& s) {
  const bool is_wmma = s.opcode() == "wmma";
  const MatrixShape shape = take_shape(s);
  const int layout_a = s.take_one({"row", "col"});
  const int layout_b = s.take_one({"row", "col"});
  require(is_wmma || (layout_a == 0 && layout_b == 1));
  require(s.take_direction().value_or(Direction::kNearest) == Direction::kNearest && shape.n <= 32);
  const Type& to = s.take_type({"f16", "f32", "f64", "s32"});
  const Type& second = s.take_type();
  const bool implies_halves = is_wmma && (second.is("f16") || second.is("f32"));
  const Type& left = implies_halves ? *Type::named("f16") : second;
  const Type& right = implies_halves ? left : s.take_type();
  const Type& added = implies_halves ? second : s.take_type();
  require(left.is_float() == to.is_float() && right.is_float() == to.is_float());
  const Fragment a(left, shape.m, shape.k, false, s.sources(1));
  const Fragment b(right, shape.n, shape.k, false, s.sources(2));
  const Fragment c(added, shape.m, shape.n, true, s.sources(3, &added));
  const Fragment d(to, shape.m, shape.n, true, s.results());
  return of_whole_warp(s, [=, saturates = !to.is_float() && s.take("satfinite")](Warp& warp) {
    Matrix x;
    Matrix y;
    Matrix totals;
    a.gather(warp, false, x);
    b.gather(warp, true, y);
    c.gather(warp, false, totals);
    multiply_matrices(shape, a.type, x, y, totals);
    for (const Fragment::Slot& slot : d.slots) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        double total = totals[(d.row_of(slot, lane) * shape.n) + d.column_of(slot, lane)];
        if (saturates) total = std::clamp<double>(total, INT32_MIN, INT32_MAX);
        d.set(warp, slot, lane,
              d.type.is_float() ? bits_in(d.type, round_to(*d.type.format, total))
                                : static_cast<int64_t>(total));
      }
    }
  });
}

// wmma.load and wmma.store
Step transfer_fragment(Decoder& s, bool stores) {
  const int which = s.take_one({"a", "b", "c", "d"});
  const MatrixShape shape = take_shape(s);
  const bool is_by_rows = (s.take_one({"row", "col"}) == 0) != (which == 1);
  const Space space = s.take_space();
  const Type& type = s.take_type();
  require(type.bits >= 8);
  const Fragment fragment(type, which == 1 ? shape.n : shape.m, which < 2 ? shape.k : shape.n,
                          which >= 2, stores ? s.sources(1, &type) : s.results());
  const Address address = s.address(stores ? 0 : 1);
  const Register stride =
      s.count() > 2 ? s.source(2) : s.constant(is_by_rows ? fragment.columns : fragment.rows);
  s.usage().writes = stores;
  return of_whole_warp(s, [=, bytes = static_cast<uint32_t>(type.bytes())](Warp& warp) {
    const Lanes starts = addresses_in(warp, address);
    const u64 line = bytes * u64{static_cast<uint32_t>(warp.read(stride)[0])};
    if ((starts[0] | line) % 16 != 0)
      warp.stop(Fault::Kind::kMisaligned, 0,
                "gives wmma a matrix whose rows are not aligned to 16 bytes");
    for (const Fragment::Slot& slot : stores ? fragment.distinct() : fragment.slots) {
      Lanes addresses;
      Payloads values{};
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const u64 row = fragment.row_of(slot, lane);
        const u64 column = fragment.column_of(slot, lane);
        addresses[lane] = starts[lane] + (is_by_rows ? (row * line) + (column * bytes)
                                                     : (column * line) + (row * bytes));
        set_element(values[lane], 0, bytes, warp.read(slot.holder)[lane] >> slot.shift);
      }
      if (stores) {
        store(warp, {space, bytes, kAllLanes, addresses}, values);
        continue;
      }
      load(warp, {space, bytes, kAllLanes, addresses}, values);
      for (int lane = 0; lane < kWarpSize; ++lane)
        fragment.set(warp, slot, lane, element_of(values[lane], 0));
    }
  });
}

Step warp_matrix(Decoder& s) {
  const int action = s.take_one({"load", "store", "mma"});
  return action == 2 ? multiply_fragments(s) : transfer_fragment(s, action == 1);
}

// Lane 4 r + c gets the elements 2 c and 2 c + 1 of row r of an 8 x 8 matrix.
template <class Element>
void spread(Lanes& lanes, bool transposes, const Element& element) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const auto half = [&](int column) {
      return (transposes ? element(column, lane / 4) : element(lane / 4, column)) & 0xFFFF;
    };
    lanes[lane] = half(lane % 4 * 2) | half((lane % 4 * 2) + 1) << 16;
  }
}

// Lane 8 i + r has the address of row r of matrix i.
Step load_matrices(Decoder& s) {
  require(s.take("m8n8") && s.take("b16"));
  const std::vector<Register> out = s.results();
  require(out.size() == 1U << s.take_one({"x1", "x2", "x4"}));
  const auto action = [out, space = s.take_space(), transposes = s.take("trans"),
                       address = s.address(1)](Warp& warp) {
    Payloads rows;
    load(warp,
         {space, 16, static_cast<Mask>(low_bits(8 * out.size())), addresses_in(warp, address)},
         rows);
    for (size_t i = 0; i < out.size(); ++i)
      spread(warp.write(out[i]), transposes,
             [&](int row, int column) { return element_of(rows[(8 * i) + row], 2 * column); });
  };
  return of_whole_warp(s, action);
}

Step transpose_matrix(Decoder& s) {
  require(s.take("m8n8") && s.take("b16") && s.take("trans"));
  return of_whole_warp(s, [out = s.result(), in = s.source(1)](Warp& warp) {
    const Lanes held = warp.read(in);
    spread(warp.write(out), true, [&](int row, int column) {
      return held[(4 * row) + (column / 2)] >> (column % 2 * 16);
    });
  });
}

}  // namespace

Opcodes matrix_opcodes() {
  return {{"mma", multiply_fragments},
          {"wmma", warp_matrix},
          {"ldmatrix", load_matrices},
          {"movmatrix", transpose_matrix}};
}

}  // namespace opcheck::emulator

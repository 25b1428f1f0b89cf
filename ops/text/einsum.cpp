// Turns an einsum into contractions of two operands at a time, from the left.
#include "ops/support/text.h"
#include "ops/text/value.h"

namespace opcheck {
namespace {

struct Term {
  Expr value;
  std::string letters;
};

// "..." becomes characters that are no letters, counted from its last axis so that they broadcast.
std::string with_dots_named(std::string letters, size_t count) {
  const size_t dots = letters.find("...");
  if (dots == std::string::npos) return letters;
  std::string names;
  for (size_t i = count; i > 0; --i) names += static_cast<char>(i);
  return letters.replace(dots, 3, names);
}

// Takes the diagonal wherever a letter stands twice.
Term without_repeats(Term term) {
  for (size_t i = term.letters.size(); i-- > 0;) {
    const size_t first = term.letters.find(term.letters[i]);
    if (first == i) continue;
    const Shape& shape = term.value.shape();
    if (shape[first] != shape[i]) throw Error("a repeated letter stands for two sizes");
    const auto along = [&](size_t axis) {
      return reshape(iota(*term.value.graph, shape[i]), collapsed(shape, ~axis_bit(axis)));
    };
    const Expr diagonal = where(equal(along(first), along(i)), term.value, 0.0);
    term.value = squeeze(sum(diagonal, axis_bit(i)), axis_bit(i));
    term.letters.erase(i, 1);
  }
  return term;
}

// Sums over the letters that are not `needed`.
Term keeping(const Term& term, const std::string& needed) {
  Axes axes = 0;
  std::string letters;
  for (size_t i = 0; i < term.letters.size(); ++i) {
    if (contains(needed, term.letters[i])) {
      letters += term.letters[i];
    } else {
      axes |= axis_bit(i);
    }
  }
  return {squeeze(sum(term.value, axes), axes), letters};
}

Term product(Term a, Term b, const std::string& needed) {
  a = keeping(a, needed + b.letters);
  b = keeping(b, needed + a.letters);
  Shape left = a.value.shape();
  Shape right = b.value.shape();
  std::string letters;
  for (const char letter : a.letters + b.letters) {
    if (contains(needed, letter) && !contains(letters, letter)) letters += letter;
    if (!contains(a.letters, letter) || !contains(b.letters, letter)) continue;
    int64_t& m = left[a.letters.find(letter)];
    int64_t& n = right[b.letters.find(letter)];
    if (m != n && m != 1 && n != 1) {
      throw Error(cat("'", letter < 'A' ? "..." : std::string(1, letter), "' stands for both ", m,
                      " and ", n));
    }
    m = n = m == 1 ? n : m;
  }
  return {contract(expand(a.value, left), expand(b.value, right), {a.letters, b.letters, letters}),
          letters};
}

}  // namespace

Expr einsum(const std::string& equation, std::vector<Expr> operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::istringstream parts(text.substr(0, arrow) + ",");
  std::vector<Term> terms;
  std::string all;
  size_t most_dots = 0;
  for (std::string part; std::getline(parts, part, ',');) {
    if (terms.size() == operands.size()) throw Error("the equation names too many operands");
    const Expr x = operands[terms.size()];
    const std::string plain = with_dots_named(part, 0);
    const size_t dots = x.shape().size() - std::min(plain.size(), x.shape().size());
    const std::string letters = with_dots_named(part, dots);
    if (letters.size() != x.shape().size() ||
        !std::ranges::all_of(lower_case(plain), [](char c) { return c >= 'a' && c <= 'z'; })) {
      throw Error(cat("'", part, "' does not name the axes of ", shape_text(x.shape())));
    }
    most_dots = std::max(most_dots, dots);
    all += plain;
    terms.push_back(without_repeats({x, letters}));
  }
  if (terms.size() != operands.size()) throw Error("the equation names too few operands");

  std::string result = arrow == std::string::npos ? "..." : text.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  result = with_dots_named(result, most_dots);
  Term total = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (size_t j = i + 1; j < terms.size(); ++j) needed += terms[j].letters;
    total = product(total, terms[i], needed);
  }
  total = keeping(total, result);
  if (!std::ranges::is_permutation(result, total.letters)) {
    throw Error("each letter of the result must stand there once, and in an operand");
  }
  const Shape order = collect(
      result, [&](char letter) { return static_cast<int64_t>(total.letters.find(letter)); });
  return permute(total.value, order);
}

}  // namespace opcheck

// Random formulas that rank and pick, against the same steps on one row of dual numbers. All values
// are small whole numbers, so there are many ties and every result is exact.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <rowjit/ir.hpp>
#include <vector>

#include "tests/support/backend.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

struct Dual {
  double value, slope = 0;
};
/// One number, or one for each column or rank.
using Duals = std::vector<Dual>;

enum Span : std::uint8_t { kOne, kColumns, kRanks };

/// A value of the formula, and what it is in each row.
struct Term {
  Value value;
  Span span;
  std::vector<Duals> rows;
};

std::vector<int> order_of(const Duals& row) {
  std::vector<int> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return row[i].value; });
  return order;
}

Dual at(const Duals& row, std::size_t i) { return row[row.size() == 1 ? 0 : i]; }
Dual whole(std::size_t number) { return {static_cast<double>(number)}; }
std::size_t place(Dual position) { return static_cast<std::size_t>(position.value); }

class RankedFormula {
 public:
  RankedFormula(std::uint64_t seed, int rows, int cols, int k)
      : random_(seed), rows_(rows), cols_(cols), k_(k) {
    floats_ = {input("x", op_.input("x"), kColumns, true, -8, 8),
               input("w", op_.input("w", Per::column), kColumns, false, -3, 3),
               input("r", op_.input("r", Per::row), kOne, true, -3, 3)};
    positions_ = {input("target", op_.index("target"), kOne, true, 0, k - 1)};
    k_option_ = op_.option("k");
    floats_.push_back(add(floats_[0], floats_[1]));
    for (int step = 0; step < 7; ++step) grow();
    Term total = floats_.back();
    for (const Term& other : std::span(floats_).last(5).first(4))
      total = add(total, other.span == total.span ? other : reduced(other));
    outputs = {{"y", add(total, floats_[2])}, {"where", positions_.back()}};
    if (outputs.at("where").span == kColumns) outputs.at("where") = positions_.front();
    for (const auto& [name, term] : outputs) op_.output(name, term.value, per(term.span));
  }

  [[nodiscard]] Program build() const { return op_.build(); }
  [[nodiscard]] Dims shape(Span span) const {
    return span == kOne ? Dims{rows_} : Dims{rows_, span == kColumns ? cols_ : k_};
  }

  Named inputs, directions;
  std::map<std::string, Term> outputs;

 private:
  static Per per(Span span) {
    return span == kOne ? Per::row : span == kColumns ? Per::element : Per::rank;
  }
  int below(std::size_t count) { return static_cast<int>(random_.below(static_cast<int>(count))); }

  Term input(const std::string& name, const Value& value, Span span, bool by_row, int least,
             int most) {
    Term term = {value, span, std::vector<Duals>(rows_)};
    for (Duals& row : term.rows) {
      if (!by_row && &row != term.rows.data()) {
        row = term.rows[0];
        continue;
      }
      for (int i = 0; i < (span == kOne ? 1 : cols_); ++i) {
        inputs[name].push_back(least + below(most - least + 1));
        directions[name].push_back(name == "target" ? 0 : below(7) - 3);
        row.push_back({inputs[name].back(), directions[name].back()});
      }
    }
    return term;
  }

  template <class Row>
  [[nodiscard]] Term by_rows(const Value& value, Span span, Row row_of) const {
    Term term = {value, span, {}};
    for (int row = 0; row < rows_; ++row) term.rows.push_back(row_of(row));
    return term;
  }
  template <class Element>
  [[nodiscard]] Term by_elements(const Value& value, Span span, Element element_of) const {
    return by_rows(value, span, [&](int row) {
      Duals result(span == kOne ? 1 : span == kColumns ? cols_ : k_);
      for (std::size_t i = 0; i < result.size(); ++i) result[i] = element_of(row, i);
      return result;
    });
  }

  [[nodiscard]] Term add(const Term& a, const Term& b) const {
    return by_elements(a.value + b.value, std::max(a.span, b.span), [&](int row, std::size_t i) {
      const Dual left = at(a.rows[row], i), right = at(b.rows[row], i);
      return Dual{left.value + right.value, left.slope + right.slope};
    });
  }

  /// The least element, whose slope is the mean of those that tie.
  [[nodiscard]] Term reduced(const Term& a) const {
    if (a.span == kOne) return a;
    return by_rows(min(a.value), kOne, [&](int row) {
      const double least = std::ranges::min(a.rows[row], {}, &Dual::value).value;
      double slopes = 0, ties = 0;
      for (const Dual& x : a.rows[row])
        slopes += x.value == least ? x.slope : 0, ties += x.value == least ? 1 : 0;
      return Duals{{least, slopes / ties}};
    });
  }

  /// Mostly a recent one.
  Term any(const std::vector<Term>& terms, const std::function<bool(Span)>& fits) {
    for (;;) {
      const Term& term = terms[std::max(below(terms.size()), below(terms.size()))];
      if (fits(term.span)) return term;
    }
  }
  static auto goes_with(Span span) {
    return [span](Span other) { return other == kOne || other == span; };
  }

  void grow() {
    const Term a = any(floats_, [](Span span) { return span != kOne; });
    switch (below(9)) {
      case 0:
      case 1:
        floats_.push_back(by_elements(
            top_k(a.value, k_option_).values, kRanks,
            [&](int row, std::size_t i) { return a.rows[row][order_of(a.rows[row])[i]]; }));
        if (a.span == kRanks) return;
        return top_positions_.push_back(positions_.emplace_back(
            by_elements(top_k(a.value, k_option_).indices, kRanks,
                        [&](int row, std::size_t i) { return whole(order_of(a.rows[row])[i]); })));
      case 2:
        return grow_kth(a);
      case 3: {
        const Term best = by_rows(argmax(a.value), kOne,
                                  [&](int row) { return Duals{whole(order_of(a.rows[row])[0])}; });
        positions_.push_back(best);
        return floats_.push_back(
            picked(any(floats_, [&](Span span) { return span == a.span; }), best));
      }
      case 4:
        // The target is below k, and so within either kind of row.
        if (!top_positions_.empty() && below(2) == 0)
          positions_.push_back(picked(top_positions_.back(), positions_[0]));
        return floats_.push_back(
            picked(a, a.span == kRanks ? positions_[0] : any(positions_, goes_with(kRanks))));
      case 5:
      case 6:
        return grow_comparison(a);
      case 7:
        return floats_.push_back(add(a, any(positions_, goes_with(a.span))));
      default:
        return floats_.push_back(add(a, reduced(any(floats_, [](Span) { return true; }))));
    }
  }

  [[nodiscard]] Term picked(const Term& a, const Term& position) const {
    return by_elements(pick(a.value, position.value), position.span, [&](int row, std::size_t i) {
      return a.rows[row][place(position.rows[row][i])];
    });
  }

  void grow_kth(const Term& a) {
    const bool by_row = below(2) == 0;
    const Term& target = positions_[0];
    floats_.push_back(
        by_rows(kth_largest(a.value, by_row ? target.value + 1 : k_option_), kOne, [&](int row) {
          return Duals{
              a.rows[row][order_of(a.rows[row])[by_row ? place(target.rows[row][0]) : k_ - 1]]};
        }));
  }

  void grow_comparison(const Term& a) {
    Term left =
        by_elements(column_index(a.value), a.span, [](int, std::size_t i) { return whole(i); });
    if (a.span == kRanks && !top_positions_.empty() && below(2) == 0) left = top_positions_.back();
    Term right = any(below(2) == 0 ? positions_ : floats_, goes_with(a.span));
    if (below(3) == 0) {
      right = by_elements(right.value * 0.5, right.span, [&](int row, std::size_t i) {
        return Dual{at(right.rows[row], i).value / 2};
      });
    }
    if (below(2) == 0) std::swap(left, right);
    const int kind = below(3);
    const Value mask = kind == 0   ? left.value < right.value
                       : kind == 1 ? left.value <= right.value
                                   : left.value == right.value;
    floats_.push_back(
        by_elements(select(mask, a.value, -a.value), a.span, [&](int row, std::size_t i) {
          const double p = at(left.rows[row], i).value, q = at(right.rows[row], i).value;
          const double sign = (kind == 0 ? p < q : kind == 1 ? p <= q : p == q) ? 1 : -1;
          return Dual{sign * a.rows[row][i].value, sign * a.rows[row][i].slope};
        }));
  }

  Builder op_ = Builder("ranked");
  Random random_;
  int rows_, cols_, k_;
  Value k_option_ = 0;
  std::vector<Term> floats_, positions_, top_positions_;
};

/// Runs a Program on those of `named` that it takes, and adds its outputs to them.
void run_on(const Program& program, const RankedFormula& formula, DType floats, Named& named,
            const Context& context) {
  std::map<std::string, Array> arrays;
  ProgramArgs args = {program, {}, {{"k", static_cast<double>(formula.shape(kRanks)[1])}}};
  for (const ir::Operand& operand : operands_of(program)) {
    Dims shape = formula.shape((operand.axes & ir::kPerRank) != 0 ? kRanks
                               : operand.axes == ir::kPerRow      ? kOne
                                                                  : kColumns);
    if (operand.axes == ir::kPerColumn) shape = {shape[1]};
    const DType dtype = operand.dtype == DType::f32 ? floats : operand.dtype;
    const Tensor& tensor = arrays.try_emplace(operand.name, dtype, shape).first->second.tensor();
    if (!operand.output) write(tensor, named.at(operand.name));
    args.tensors[operand.name] = tensor;
  }
  rowjit::run(args, {.context = &context});
  for (const ir::Operand& operand : operands_of(program)) {
    if (operand.output) named[operand.name] = read(args.tensors[operand.name]);
  }
}

Values flat(const Term& term, double Dual::* field) {
  Values values;
  for (const Duals& row : term.rows) {
    for (const Dual& x : row) values.push_back(x.*field);
  }
  return values;
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

TEST_CASE("random formulas that rank and pick are right, forward and derived", "[ranks]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const int count = backend.on_gpu() ? 4 : backend.emulated ? 10 : 150;
    for (int seed = 0; seed < count; ++seed) {
      const int cols = std::array{9, 70, 300, 4, 1}[seed % 5];
      const RankedFormula formula(seed, 5, cols, std::min(cols, 1 + (seed + 2) % 7));
      const Program forward = formula.build();
      INFO("seed " << seed << "\n" << forward.text());
      REQUIRE(Program::parse(forward.text()).text() == forward.text());
      const DType floats = seed % 4 == 3 && !backend.on_gpu() ? DType::f64 : DType::f32;
      Named named = formula.inputs;
      run_on(forward, formula, floats, named, context);
      for (const auto& [name, term] : formula.outputs)
        REQUIRE(named.at(name) == flat(term, &Dual::value));

      Values& dy = named["dy"] = named.at("y");
      Random random(seed);
      for (double& value : dy) value = static_cast<double>(random.below(5) - 2);
      run_on(grad(forward), formula, floats, named, context);
      double slope = 0, size = 1;
      for (const std::string name : {"x", "w", "r"}) {
        slope += dot(named.at("d" + name), formula.directions.at(name));
        for (const double value : named.at("d" + name)) size += 3 * std::abs(value);
      }
      // A share among ties is all that rounds.
      REQUIRE(std::abs(slope - dot(dy, flat(formula.outputs.at("y"), &Dual::slope))) < 1e-6 * size);
    }
  }
}

}  // namespace rowjit::test

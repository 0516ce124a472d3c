#include "ops/primitives/map/lanes.h"

#include <algorithm>

#include "runtime/tensors/tensor.h"

namespace reprise {
namespace {

template <class T>
constexpr bool lane_in_domain(Domain domain) {
  if (domain == Domain::kFloat) return kIsFloat<T>;
  return !kIsFloat<T> || (domain != Domain::kInteger && domain != Domain::kBits);
}

template <class T, Domain kDomain, int kArity, bool kYieldsBool, class Function>
void loop(std::span<const void* const> arguments, void* out, int64_t count, Function function) {
  if constexpr (lane_in_domain<T>(kDomain)) {
    auto* __restrict results = static_cast<std::conditional_t<kYieldsBool, int64_t, T>*>(out);
    const T* a = static_cast<const T*>(arguments.front());
    const T* b = static_cast<const T*>(arguments.back());
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (kArity == 1) {
        results[i] = function(a[i]);
      } else {
        results[i] = function(a[i], b[i]);
      }
    }
  }
}

template <class T>
Fault apply(const Token& term, std::span<const void* const> arguments, void* out, int64_t count) {
  Fault fault = kNoFault;
  const auto in = [&](int index) { return static_cast<const T*>(arguments[index]); };
  if (term.fn == Fn::kGelu && is_half_width(term.dtype)) {
    loop<float, Domain::kFloat, 1, false>(arguments, out, count, fn::gelu_half);
    return fault;
  }
  switch (term.fn) {
#define RP_CASE(enumerator, name, arity, domain, yields_bool)                              \
  case Fn::enumerator:                                                                     \
    loop<T, Domain::domain, arity, yields_bool>(arguments, out, count,                     \
                                                [](auto... x) { return fn::name(x...); }); \
    break;
    RP_FUNCTIONS(RP_CASE)
#undef RP_CASE
    case Fn::kCast:
      visit_dtype(term.dtype, [&]<class To>(To) {
        std::transform(in(0), in(0) + count, static_cast<Lane<To>*>(out),
                       [](T x) { return narrow<To>(x); });
      });
      break;
    case Fn::kSelect:
      for (int64_t i = 0; i < count; ++i) {
        static_cast<T*>(out)[i] =
            static_cast<const int64_t*>(arguments[0])[i] != 0 ? in(1)[i] : in(2)[i];
      }
      break;
    case Fn::kCheckedIndex:
      loop<int64_t, Domain::kInteger, 2, false>(
          arguments, out, count,
          [&](int64_t index, int64_t size) { return fn::checked_index(index, size, fault); });
      break;
    case Fn::kCheckedDivisor:
      loop<T, Domain::kInteger, 1, false>(arguments, out, count,
                                          [&](T x) { return fn::checked_divisor(x, fault); });
      break;
    default: break;
  }
  return fault;
}

}  // namespace

Fault apply_to_lanes(const Token& term, DType operand_dtype, std::span<const void* const> arguments,
                     void* out, int64_t count) {
  if (term.fn == Fn::kBitCast) {
    const std::shared_ptr<std::byte> stored = allocate_host(count * size_of(term.dtype));
    store_lanes(operand_dtype, arguments[0], operand_dtype, stored.get(), count);
    load_lanes(term.dtype, stored.get(), 1, out, count);
    return kNoFault;
  }
  const Fault fault =
      visit_lane(operand_dtype, [&]<class T>(T) { return apply<T>(term, arguments, out, count); });
  if (is_integer(term.dtype) && size_of(term.dtype) < 8) {
    const void* wide = out;
    apply<int64_t>({Fn::kCast, term.dtype}, {&wide, 1}, out, count);
  }
  return fault;
}

bool has_overflow(DType to, std::span<const float> numbers) {
  const auto search = [&]<class To>(To) {
    constexpr size_t kBlock = 32;  // a fixed count lets the compiler use vectors
    int found = 0;
    size_t first = 0;
    for (; first + kBlock <= numbers.size(); first += kBlock) {
      for (size_t i = 0; i < kBlock; ++i) found |= int{fn::overflows<To>(numbers[first + i])};
    }
    return found != 0 || std::ranges::any_of(numbers.subspan(first), fn::overflows<To>);
  };
  return to == DType::kFloat16 ? search(Half{}) : search(float{});
}

void load_lanes(DType dtype, const std::byte* from, int64_t stride, void* lanes, int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) {
    // A caller's booleans may be any byte.
    const auto* in = reinterpret_cast<const std::conditional_t<kSame<T, bool>, uint8_t, T>*>(from);
    auto* __restrict out = static_cast<Lane<T>*>(lanes);
    const auto read = [](auto x) { return convert<Lane<T>>(convert<T>(x)); };
    if (stride == 1) {
      std::transform(in, in + count, out, read);
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = read(in[i * stride]);
    }
  });
}

void store_lanes(DType lane_dtype, const void* lanes, DType dtype, std::byte* to, int64_t count) {
  visit_lane(lane_dtype, [&]<class From>(From) {
    visit_dtype(dtype, [&]<class T>(T) {
      const auto* in = static_cast<const From*>(lanes);
      std::transform(in, in + count, reinterpret_cast<T*>(to),
                     [](From x) { return convert<T>(x); });
    });
  });
}

}  // namespace reprise

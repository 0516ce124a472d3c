#include "ops/primitives/map/lanes.h"

#include <algorithm>

#include "ops/primitives/map/vector_math.h"
#include "ops/primitives/vectorised.h"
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
void select_all(const int64_t* conditions, const T* a, const T* b, T* __restrict out,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = a[i];  // both are read, so that the loop has no branch
    const T if_false = b[i];
    out[i] = conditions[i] != 0 ? if_true : if_false;
  }
}

/// out[i] = in[i] after a trip through To.
template <class To, class From, class Out>
void convert_all(const From* in, Out* out, int64_t count) {
  // AVX2 converts floats to and from integers of 32 bits, but not of 64.
  if constexpr (std::is_arithmetic_v<To> && !kSame<To, bool> && kIsFloat<To> != kIsFloat<From>) {
    using Mask = std::conditional_t<sizeof(From) == 4, int32_t, int64_t>;
    constexpr From kLimit = 1 << 30;
    Mask fits = -1;
    for (int64_t i = 0; i < count; ++i)
      fits &= -Mask{(in[i] < kLimit) & (std::is_unsigned_v<From> || in[i] > -kLimit)};
    if (fits != 0) {
      for (int64_t i = 0; i < count; ++i) out[i] = static_cast<To>(static_cast<int32_t>(in[i]));
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) out[i] = convert<Out>(convert<To>(in[i]));
}

/// A caller's booleans may be any byte.
template <class T>
using Stored = std::conditional_t<kSame<T, bool>, uint8_t, T>;

template <class T>
RP_VECTORISED()
void load(const std::byte* from, int64_t stride, void* lanes, int64_t count) {
  const auto* in = reinterpret_cast<const Stored<T>*>(from);
  auto* __restrict out = static_cast<Lane<T>*>(lanes);
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) out[i] = narrow<T>(in[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = narrow<T>(in[i * stride]);
  }
}

template <class From>
RP_VECTORISED()
void store(const From* lanes, DType dtype, std::byte* to, int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) { convert_all<T>(lanes, reinterpret_cast<T*>(to), count); });
}

template <class T>
RP_VECTORISED()
Fault apply(const Token& term, std::span<const void* const> arguments, void* out, int64_t count) {
  Fault fault = kNoFault;
  const auto in = [&](int index) { return static_cast<const T*>(arguments[index]); };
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
        convert_all<To>(in(0), static_cast<Lane<To>*>(out), count);
      });
      break;
    case Fn::kSelect:
      select_all(static_cast<const int64_t*>(arguments[0]), in(1), in(2), static_cast<T*>(out),
                 count);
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
  if (lane_dtype(operand_dtype) == DType::kFloat32 &&
      apply_activation(term, static_cast<const float*>(arguments[0]), static_cast<float*>(out),
                       count))
    return kNoFault;
  const Fault fault =
      visit_lane(operand_dtype, [&]<class T>(T) { return apply<T>(term, arguments, out, count); });
  if (term.fn != Fn::kCast && is_integer(term.dtype) && size_of(term.dtype) < 8) {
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
  visit_dtype(dtype, [&]<class T>(T) { load<T>(from, stride, lanes, count); });
}

void gather_lanes(DType dtype, const std::byte* from, const int64_t* offsets, void* lanes,
                  int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) {
    const auto* in = reinterpret_cast<const Stored<T>*>(from);
    std::transform(offsets, offsets + count, static_cast<Lane<T>*>(lanes),
                   [in](int64_t offset) { return offset == kOutside ? 0 : narrow<T>(in[offset]); });
  });
}

void store_lanes(DType computed_as, const void* lanes, DType dtype, std::byte* to, int64_t count) {
  visit_lane(computed_as,
             [&]<class T>(T) { store(static_cast<const T*>(lanes), dtype, to, count); });
}

}  // namespace reprise

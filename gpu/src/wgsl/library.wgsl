// The functions that shaders call. Each is given only those that it needs, which come before their callers.
//
// WGSL lets a driver assume that no float is a NaN or an infinity, take subnormal ones for 0, regroup
// arithmetic, and divide roughly. So whatever depends on any of that is done on the bits.

const SIGN = 0x80000000u;

const INFINITY = 0x7f800000u;

const LEAST_NORMAL = 0x00800000u;

// No driver can know that this is 0, so it can neither fold a number nor regroup across a result.
fn number(bits: u32) -> f32 {
    return bitcast<f32>(bits ^ u32(launch.words[0].x));
}

fn kept(x: f32) -> f32 {
    return number(bitcast<u32>(x));
}

fn magnitude(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn sign_bit(x: f32) -> u32 {
    return bitcast<u32>(x) & SIGN;
}

fn is_nan(x: f32) -> bool {
    return magnitude(x) > INFINITY;
}

// An integer in the order of the floats, with one value for both zeros.
fn rank(x: f32) -> i32 {
    return select(i32(magnitude(x)), -i32(magnitude(x)), sign_bit(x) != 0u);
}

fn is_equal(a: f32, b: f32) -> bool {
    return (rank(a) == rank(b)) & !is_nan(a);
}

fn is_less(a: f32, b: f32) -> bool {
    return (rank(a) < rank(b)) & (max(magnitude(a), magnitude(b)) <= INFINITY);
}

fn is_at_most(a: f32, b: f32) -> bool {
    return (rank(a) <= rank(b)) & (max(magnitude(a), magnitude(b)) <= INFINITY);
}

// Between a float's bits and an integer in the same order, with -0 below 0. It is its own inverse.
fn flipped(bits: i32) -> i32 {
    return bits ^ ((bits >> 31u) & 0x7fffffffi);
}

fn nan_last(x: f32) -> i32 {
    return select(flipped(bitcast<i32>(x)), 0x7fffffffi, is_nan(x));
}

fn nan_first(x: f32) -> i32 {
    return select(flipped(bitcast<i32>(x)), ~0x7fffffffi, is_nan(x));
}

fn maximum(a: f32, b: f32) -> f32 {
    return bitcast<f32>(flipped(max(nan_last(a), nan_last(b))));
}

fn minimum(a: f32, b: f32) -> f32 {
    return bitcast<f32>(flipped(min(nan_first(a), nan_first(b))));
}

// A finite magnitude that is not 0, with bit 23 of its mantissa set and its exponent biased.
struct Unpacked { mantissa: u32, exponent: i32 }

fn unpacked(bits: u32) -> Unpacked {
    let mantissa = (bits & (LEAST_NORMAL - 1u)) | select(0u, LEAST_NORMAL, bits >= LEAST_NORMAL);
    let shift = countLeadingZeros(mantissa) - 8u;
    return Unpacked(mantissa << shift, i32(max(bits >> 23u, 1u)) - i32(shift));
}

// The nearest float. The mantissa has 26 bits, of which the last is set if any further one would be.
fn rounded(sign: u32, exponent: i32, mantissa: u32) -> f32 {
    let dropped = u32(clamp(3i - exponent, 2i, 28i));
    let nearest = (mantissa + (1u << (dropped - 1u)) - 1u + ((mantissa >> dropped) & 1u)) >> dropped;
    return number(sign | min((u32(clamp(exponent, 1i, 255i) - 1i) << 23u) + nearest, INFINITY));
}

// A tiny float, times 2^64.
fn raised(x: f32) -> f32 {
    let subnormal = bitcast<u32>(f32(magnitude(x)) * 0x1p-85f) | sign_bit(x);
    return number(select(bitcast<u32>(x) + (64u << 23u), subnormal, magnitude(x) < LEAST_NORMAL));
}

fn add(a: f32, b: f32) -> f32 {
    // Beside 2^-100 or more a subnormal term changes nothing, and no sum is subnormal.
    if max(magnitude(a), magnitude(b)) - 1u >= (27u << 23u) - 1u {
        return kept(a + b);
    }
    let sum = kept(raised(a) + raised(b));
    let subnormal = u32(abs(sum) * 0x1p85f) | sign_bit(sum);
    return number(select(bitcast<u32>(sum) - (64u << 23u), subnormal, magnitude(sum) < (65u << 23u)));
}

fn negated(x: f32) -> f32 {
    return number(bitcast<u32>(x) ^ SIGN);
}

fn multiply(a: f32, b: f32) -> f32 {
    let product = kept(a * b);
    let least = min(magnitude(a), magnitude(b));
    if (least == 0u) | ((least >= LEAST_NORMAL) & (magnitude(product) > LEAST_NORMAL)) {
        return product;
    }
    let sign = sign_bit(a) ^ sign_bit(b);
    let most = max(magnitude(a), magnitude(b));
    let x = unpacked(least);
    let y = unpacked(most);
    let low = (x.mantissa & 0xfffu) * (y.mantissa & 0xfffu);
    let middle = (x.mantissa >> 12u) * (y.mantissa & 0xfffu) + (x.mantissa & 0xfffu) * (y.mantissa >> 12u) + (low >> 12u);
    let top = (((x.mantissa >> 12u) * (y.mantissa >> 12u)) << 3u) + (middle >> 9u);
    let carry = top >> 26u;
    let is_inexact = ((top & carry) | (middle & 0x1ffu) | (low & 0xfffu)) != 0u;
    let finite = rounded(sign, x.exponent + y.exponent - 127i + i32(carry), (top >> carry) | u32(is_inexact));
    return select(finite, number(sign | most), most >= INFINITY);
}

// The driver's quotient of the mantissas is only a guess, which the exact remainder corrects.
fn divide(a: f32, b: f32) -> f32 {
    let sign = sign_bit(a) ^ sign_bit(b);
    let top = magnitude(a);
    let bottom = magnitude(b);
    let x = unpacked(max(top, 1u));
    let y = unpacked(max(bottom, 1u));
    let shift = 25u + u32(x.mantissa < y.mantissa);
    let inverse = 1.0f / f32(y.mantissa);
    var quotient = u32(f32(x.mantissa) * inverse * f32(1u << shift));
    quotient += u32(i32(floor(f32(i32((x.mantissa << shift) - quotient * y.mantissa)) * inverse)));
    let rest = i32((x.mantissa << shift) - quotient * y.mantissa);
    quotient += u32(rest >= i32(y.mantissa)) - u32(rest < 0i);
    let is_inexact = (x.mantissa << shift) != quotient * y.mantissa;
    let finite = rounded(sign, x.exponent - y.exponent + 152i - i32(shift), quotient | u32(is_inexact));
    let is_huge = (top == INFINITY) | (bottom == 0u);
    let is_zero = (top == 0u) | (bottom == INFINITY);
    let is_undefined = (is_huge & is_zero) | (max(top, bottom) > INFINITY);
    let special = select(select(sign, sign | INFINITY, is_huge), ~SIGN, is_undefined);
    return select(finite, number(special), is_huge | is_zero | is_undefined);
}

// Likewise.
fn square_root(a: f32) -> f32 {
    let x = unpacked(max(magnitude(a), 1u));
    let mantissa = x.mantissa << u32(~x.exponent & 1i);
    var root = u32(sqrt(f32(mantissa) * 0x1p25f));
    root += u32(i32(floor(f32(i32((mantissa << 25u) - root * root)) / f32(2u * root))));
    let rest = i32((mantissa << 25u) - root * root);
    root += u32(rest > i32(2u * root)) - u32(rest < 0i);
    let finite = rounded(0u, (x.exponent + 127i) >> 1u, (root << 1u) | u32((mantissa << 25u) != root * root));
    let bits = bitcast<u32>(a);
    return select(select(finite, number(~SIGN), bits > INFINITY), a, (magnitude(a) == 0u) | (bits == INFINITY));
}

fn remainder(a: f32, b: f32) -> f32 {
    if (magnitude(a) >= INFINITY) | is_nan(b) | (magnitude(b) == 0u) {
        return number(~SIGN);
    }
    if magnitude(a) < magnitude(b) {
        return a;
    }
    let x = unpacked(magnitude(a));
    let y = unpacked(magnitude(b));
    var rest = x.mantissa % y.mantissa;
    for (var places = x.exponent - y.exponent; places > 0i; places -= 8i) {
        rest = (rest << u32(min(places, 8i))) % y.mantissa;
    }
    let shift = countLeadingZeros(rest) - 8u;
    return select(rounded(sign_bit(a), y.exponent - i32(shift), rest << (shift + 2u)), number(sign_bit(a)), rest == 0u);
}

fn high_product(a: u32, b: u32) -> u32 {
    let lower = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let upper = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (lower >> 16u) + (upper >> 16u);
}

// 32 bits of 1/2π, from this place on. Its point is at place 32.
fn turns_per_radian(place: u32) -> u32 {
    var words = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    return (words[place / 32u] << (place % 32u)) | ((words[place / 32u + 1u] >> 1u) >> (31u - place % 32u));
}

// The sine of the size of `x` and some quarter turns, within 4 ULP or 5e-11. The processor's form needs
// `float64`. This one takes the whole turns off in integers, so no argument is too large.
fn sinusoid(x: f32, quarters: u32) -> f32 {
    let size = unpacked(clamp(magnitude(x), 126u << 23u, INFINITY));
    let low_turns = turns_per_radian(u32(size.exponent - 86i));
    let high = size.mantissa * turns_per_radian(u32(size.exponent - 118i)) + high_product(size.mantissa, low_turns);
    let nearest = (high + (1u << 29u)) >> 30u;
    let rest = kept(fma(f32(size.mantissa * low_turns), 0x1p-32f, f32(i32(high - (nearest << 30u)))));
    let is_small = magnitude(x) < 0x3f400000u;
    let angle = select(kept(rest * 1.4629181e-9f), abs(x), is_small);
    let quadrant = select(nearest, 0u, is_small) + quarters;
    let square = angle * angle;
    let odd = fma(fma(fma(square, 2.7557319e-6f, -1.9841270e-4f), square, 8.3333333e-3f), square, -0.16666667f);
    let even = fma(fma(fma(square, -2.7557319e-7f, 2.4801587e-5f), square, -1.3888889e-3f), square, 4.1666668e-2f);
    let sine = select(fma(kept(odd * square), angle, angle), number(magnitude(x)), magnitude(x) < (115u << 23u));
    let cosine = fma(kept(fma(even, square, -0.5f)), square, 1.0f);
    let bits = bitcast<u32>(select(sine, cosine, (quadrant & 1u) != 0u)) ^ ((quadrant & 2u) << 30u);
    return number(select(bits, ~SIGN, magnitude(x) >= INFINITY));
}

// A float that rounds to the same whole numbers, and is not subnormal.
fn lifted(x: f32) -> f32 {
    return select(x, number(sign_bit(x) | LEAST_NORMAL), magnitude(x) - 1u < LEAST_NORMAL);
}

// `whole` with the sign of `x`, or `x` if that has no fraction.
fn signed_like(x: f32, whole: f32) -> f32 {
    return select(number(sign_bit(x) | magnitude(whole)), x, magnitude(x) >= (150u << 23u));
}

fn from_half(half_bits: u32) -> f32 {
    let size = half_bits & 0x7fffu;
    let wide = (size << 13u) + select(112u << 23u, 224u << 23u, size >= 0x7c00u);
    return number(((half_bits & 0x8000u) << 16u) | select(wide, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u));
}

fn to_half(x: f32) -> u32 {
    let size = magnitude(x);
    let normal = (size - (112u << 23u) + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
    let finite = select(min(normal, 0x7c00u), u32(round(abs(x) * 0x1p24f)), size < (113u << 23u));
    return (sign_bit(x) >> 16u) | select(finite, 0x7e00u, is_nan(x));
}

fn to_i32(x: f32) -> i32 {
    let end = select(0x7fffffffi, ~0x7fffffffi, sign_bit(x) != 0u);
    return select(select(i32(x), end, magnitude(x) >= (158u << 23u)), 0i, is_nan(x));
}

fn to_u32(x: f32) -> u32 {
    return select(select(u32(x), ~0u, magnitude(x) >= (159u << 23u)), 0u, bitcast<u32>(x) > INFINITY);
}

fn to_i64(x: f32) -> i64 {
    let end = select(0x7fffffffffffffffli, ~0x7fffffffffffffffli, sign_bit(x) != 0u);
    return select(select(i64(x), end, magnitude(x) >= (190u << 23u)), 0li, is_nan(x));
}

fn to_u64(x: f32) -> u64 {
    return select(select(u64(x), ~0lu, magnitude(x) >= (191u << 23u)), 0lu, bitcast<u32>(x) > INFINITY);
}

// Drivers disagree on the remainders of negative numbers, so all division is unsigned.
fn quotient_u32(a: u32, b: u32) -> u32 {
    return select(a / b, 0u, b == 0u);
}

fn quotient_u64(a: u64, b: u64) -> u64 {
    return select(a / b, 0lu, b == 0lu);
}

fn quotient_i32(a: i32, b: i32) -> i32 {
    let size = i32(quotient_u32(u32(select(a, 0i - a, a < 0i)), u32(select(b, 0i - b, b < 0i))));
    return select(size, 0i - size, (a ^ b) < 0i);
}

fn quotient_i64(a: i64, b: i64) -> i64 {
    let size = i64(quotient_u64(u64(select(a, 0li - a, a < 0li)), u64(select(b, 0li - b, b < 0li))));
    return select(size, 0li - size, (a ^ b) < 0li);
}

fn floor_quotient(a: i32, b: i32) -> i32 {
    let flip = a >> 31u;
    return i32(u32(a ^ flip) / u32(b)) ^ flip;
}

fn power_u32(base: u32, exponent: u32) -> u32 {
    var power = 1u;
    var square = base;
    for (var rest = exponent; rest != 0u; rest >>= 1u) {
        power *= select(1u, square, (rest & 1u) != 0u);
        square *= square;
    }
    return power;
}

fn power_u64(base: u64, exponent: u64) -> u64 {
    var power = 1lu;
    var square = base;
    for (var rest = exponent; rest != 0lu; rest >>= 1u) {
        power *= select(1lu, square, (rest & 1lu) != 0lu);
        square *= square;
    }
    return power;
}

fn dot_pairs(a: i32, b: i32) -> i32 {
    return extractBits(a, 0u, 16u) * extractBits(b, 0u, 16u) + (a >> 16u) * (b >> 16u);
}

fn dot_bytes(a: i32, b: i32) -> i32 {
    var sum = 0i;
    for (var place = 0u; place < 32u; place += 8u) {
        sum += i32(extractBits(u32(a), place, 8u)) * extractBits(b, place, 8u);
    }
    return sum;
}

fn dot_small_bytes(a: i32, b: i32) -> i32 {
    let first = dot_bytes(a & 65535i, b);
    return clamp(first, -32768i, 32767i) + clamp(dot_bytes(a, b) - first, -32768i, 32767i);
}

// The first index that is out of range is reported. The kernel goes on with 0, and its results are not used.
fn checked(low: u32, high: i32, extent: i32) -> i32 {
    if (high == 0i) & (low < u32(max(extent, 0i))) {
        return i32(low);
    }
    if atomicOr(&report.is_made, 1u) == 0u {
        report.words = array(launch.words[0].y, i32(low), high, extent);
    }
    return 0i;
}

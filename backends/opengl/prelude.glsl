// The kernels' dialect in GLSL. device/dialect.py describes it.

// A tensor lies row by row in a one-channel texture whose width is a power of two.
#define Floats sampler2D
#define Ints isampler2D

int log2_of(int power) { return (floatBitsToInt(float(power)) >> 23) - 127; }
ivec2 texel(int width, int k) { return ivec2(k & (width - 1), k >> log2_of(width)); }

float at(Floats t, int k) { return texelFetch(t, texel(textureSize(t, 0).x, k), 0).r; }
int at(Ints t, int k) { return texelFetch(t, texel(textureSize(t, 0).x, k), 0).r; }

uniform int parameters[PARAMETER_WORDS];
#define List int
#define item(list, k) parameters[(list) + (k)]
#define WORD(k) parameters[k]
#define LIST(k) parameters[k]

#define int3 ivec3
#define triple ivec3
#define to_float float
#define to_int int
#define to_uint uint
#define as_float intBitsToFloat
#define INFINITY intBitsToFloat(0x7f800000)
#define NAN intBitsToFloat(0x7fc00000)

#define atan2 atan
#define fabs abs
#define rint roundEven
#define rsqrt inversesqrt

float expm1(float x) { return exp(x) - 1.0; }
float log1p(float x) { return log(1.0 + x); }

float fmod(float a, float b) { return abs(a) < abs(b) ? a : a - b * trunc(a / b); }

// GLSL's pow is defined for a positive base only.
float power(float base, float exponent) {
    if (exponent == 0.0 || base == 1.0) return 1.0;
    if (base == 0.0) return exponent > 0.0 ? 0.0 : INFINITY;
    float size = pow(abs(base), exponent);
    if (base > 0.0) return size;
    if (exponent != floor(exponent)) return NAN;
    return exponent * 0.5 == floor(exponent * 0.5) ? size : -size;
}

// Abramowitz and Stegun, Handbook of Mathematical Functions, 7.1.26: within 1.5e-7.
float erf(float x) {
    float size = min(abs(x), 6.0);
    float t = 1.0 / (1.0 + 0.3275911 * size);
    float tail = 0.254829592 + t * (-0.284496736 + t * (1.421413741
        + t * (-1.453152027 + t * 1.061405429)));
    return sign(x) * (1.0 - t * tail * exp(-size * size));
}

// The sum of products of two contiguous runs: the inner loop of matrix products and convolutions.
float dot_runs(Floats a, int a_start, Floats b, int b_start, int count) {
    float total = 0.0;
    for (int k = 0; k < count; k++) total += at(a, a_start + k) * at(b, b_start + k);
    return total;
}

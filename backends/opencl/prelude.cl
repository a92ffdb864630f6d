// The kernels' dialect in OpenCL C. device/dialect.py describes it.

typedef __global const float *Floats;
typedef __global const int *Ints;
#define at(tensor, k) ((tensor)[k])

// Parameters come in a buffer: rusticl 22 misreads a struct passed by value, at a computed index.
typedef __constant int *List;
#define item(list, k) ((list)[k])
#define WORD(k) (parameters[k])
#define LIST(k) (parameters + WORD(k))

#define to_float(x) ((float)(x))
#define to_int(x) ((int)(x))
#define to_uint(x) ((uint)(x))
#define triple(x, y, z) ((int3)(x, y, z))
#define power pow

// The sum of products of two contiguous runs: the inner loop of matrix products and convolutions.
float dot_runs(Floats a, int a_start, Floats b, int b_start, int count) {
    a += a_start;
    b += b_start;
    float total = 0.0f;
    int k = 0;
    if (count >= 8) {
        float8 lanes = 0.0f;
        for (; k + 8 <= count; k += 8) lanes += vload8(0, a + k) * vload8(0, b + k);
        float4 halves = lanes.lo + lanes.hi;
        total = (halves.x + halves.y) + (halves.z + halves.w);
    }
    for (; k < count; k++) total += a[k] * b[k];
    return total;
}

// The softmax of each row, by one work group of GROUP items.
#define GROUP 16

__kernel void softmax(__global const float *x, __global float *y, int width) {
    __local float shared[GROUP];
    int lane = get_local_id(0);
    x += get_group_id(0) * width;
    y += get_group_id(0) * width;

    float top = -INFINITY;
    for (int i = lane; i < width; i += GROUP) top = fmax(top, x[i]);
    shared[lane] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < GROUP; i++) top = fmax(top, shared[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    float part = 0;
    for (int i = lane; i < width; i += GROUP) part += exp(x[i] - top);
    shared[lane] = part;
    barrier(CLK_LOCAL_MEM_FENCE);
    float total = 0;
    for (int i = 0; i < GROUP; i++) total += shared[i];

    for (int i = lane; i < width; i += GROUP) y[i] = exp(x[i] - top) / total;
}

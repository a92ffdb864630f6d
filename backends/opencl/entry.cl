// The entry point of one kernel: a template that the driver fills in.
__kernel void run_$name(__constant int *parameters, __global $result *output$tensors) {
    int i = get_global_id(0);
    if (i < WORD(0)) output[i] = $call;
}

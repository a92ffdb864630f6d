// The entry point of one kernel: a template that the driver fills in.
$tensors
uniform int output_width;
out $result result;

void main() {
    int i = int(gl_FragCoord.y) * output_width + int(gl_FragCoord.x);
    result = i < WORD(0) ? $result($call) : $result(0);
}

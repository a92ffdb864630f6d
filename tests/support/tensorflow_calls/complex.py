import tensorflow as tf

raw = tf.raw_ops

CALLS = {
    name: getattr(raw, name) for name in ("Complex", "ComplexAbs", "FFT", "IFFT", "Imag", "Real")
}

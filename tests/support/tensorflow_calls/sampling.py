import tensorflow as tf


def _multinomial(logits, numSamples, seed, normalized):
    return tf.raw_ops.StatelessMultinomial(
        logits=tf.math.log(logits) if normalized else logits,
        num_samples=numSamples,
        seed=[int(seed * 100), numSamples],
        output_dtype=tf.int32,
    )


CALLS = {"Multinomial": _multinomial}

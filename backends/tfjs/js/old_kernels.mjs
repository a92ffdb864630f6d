// Before release 3 a kernel may be a method of the backend, or have another name, so the registry
// can't say what is missing. Calling the public op can.

const LACKS = /not yet implemented|not registered|not found in the registry|is not a function/i;

function probes(tf, x) {
  const whole = tf.tensor1d([0], 'int32'), flag = tf.tensor1d([true], 'bool');
  const filter = tf.tensor4d([1], [1, 1, 1, 1]), matrix = tf.tensor2d([1, 2, 3, 4], [2, 2]);
  const window = {x, filter, strides: 1, pad: 'same'};
  const reductions = ['ArgMax', 'ArgMin', 'Cumsum', 'Max', 'Mean', 'Min', 'Prod', 'Reverse', 'Sum'];
  return {
    ...Object.fromEntries(reductions.map(op => [op, () => publicOp(tf, op)(x, 3)])),
    _FusedMatMul: () => tf.fused.matMul({a: matrix, b: matrix}),
    AddN: () => tf.addN([x, x]),
    All: () => tf.all(flag),
    Any: () => tf.any(flag),
    AvgPool: () => tf.avgPool(x, 2, 1, 'same'),
    BatchMatMul: () => tf.matMul(matrix, matrix),
    BatchToSpaceND: () => tf.batchToSpaceND(x, [1, 1], [[0, 0], [0, 0]]),
    Concat: () => tf.concat([x, x]),
    Conv2D: () => tf.conv2d(x, filter, 1, 'same'),
    Conv2DBackpropInput: () => tf.conv2dTranspose(x, filter, x.shape, 1, 'same'),
    DepthToSpace: () => tf.depthToSpace(tf.reshape(x, [1, 1, 1, 4]), 2),
    DepthwiseConv2dNative: () => tf.depthwiseConv2d(x, filter, 1, 'same'),
    ExpandDims: () => tf.expandDims(x),
    Fill: () => tf.fill([1], 1),
    FusedBatchNorm: () => tf.batchNorm(x, x, x),
    FusedConv2D: () => tf.fused.conv2d(window),
    FusedDepthwiseConv2D: () => tf.fused.depthwiseConv2d(window),
    GatherNd: () => tf.gatherND(x, whole),
    GatherV2: () => tf.gather(x, whole),
    LeakyRelu: () => tf.leakyRelu(x),
    LogicalAnd: () => tf.logicalAnd(flag, flag),
    LogicalNot: () => tf.logicalNot(flag),
    LogicalOr: () => tf.logicalOr(flag, flag),
    LRN: () => tf.localResponseNormalization(x),
    MaxPool: () => tf.maxPool(x, 2, 1, 'same'),
    Multiply: () => tf.mul(x, x),
    OneHot: () => tf.oneHot(whole, 2),
    Pack: () => tf.stack([x, x]),
    PadV2: () => tf.pad(whole, [[1, 1]]),
    RealDiv: () => tf.div(x, x),
    ResizeBilinear: () => tf.image.resizeBilinear(x, [3, 3]),
    ResizeNearestNeighbor: () => tf.image.resizeNearestNeighbor(x, [3, 3]),
    Select: () => tf.where(flag, whole, whole),
    Softmax: () => tf.softmax(x),
    SpaceToBatchND: () => tf.spaceToBatchND(x, [1, 1], [[0, 0], [0, 0]]),
    SplitV: () => tf.split(matrix, 2),
    StridedSlice: () => tf.stridedSlice(matrix, [0, 0], [1, 1], [1, 1]),
    TopK: () => tf.topk(matrix),
    Unpack: () => tf.unstack(matrix),
  };
}

const publicOp = (tf, op) => tf[op[0].toLowerCase() + op.slice(1)];

/** An op that the probe calls wrongly counts as present; running the model then tells. */
export function oldReleaseLacks(tf, op) {
  return tf.tidy(() => {
    const x = tf.tensor4d([1, 2, 3, 4], [1, 2, 2, 1]);
    try {
      (probes(tf, x)[op] ?? (() => publicOp(tf, op)?.(x, x)))();
      return false;
    } catch (error) {
      return LACKS.test(error.message);
    }
  });
}

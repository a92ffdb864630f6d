// Releases before 3.0, where a kernel may be a method of the backend or go by another name, and
// takes other arguments. Only the public op is the same, so the case goes through that.

import {implementsMethod} from './methods.mjs';

// "The public op, then its arguments | the backend's method or the old kernel, if named otherwise".
const WINDOW = 'filterSize strides pad';
const CONVOLUTION = 'x filter strides pad dataFormat dilations';
const SUPPRESSION = 'boxes scores maxOutputSize iouThreshold scoreThreshold';
const IRREGULAR = {
  AddN: 'addN *',
  AvgPool: `avgPool x ${WINDOW} dimRoundingMode`,
  AvgPool3D: `avgPool3d x ${WINDOW} dimRoundingMode dataFormat`,
  BatchMatMul: 'matMul a b transposeA transposeB | batchMatMul',
  BatchToSpaceND: 'batchToSpaceND x blockShape crops',
  Cast: 'cast x dtype',
  ClipByValue: 'clipByValue x clipValueMin clipValueMax | clip',
  Complex: 'complex real imag',
  ComplexAbs: 'abs x | complexAbs',
  Concat: 'concat * axis',
  Conv2D: `conv2d ${CONVOLUTION} dimRoundingMode`,
  Conv3D: `conv3d ${CONVOLUTION}`,
  CropAndResize: 'image.cropAndResize image boxes boxInd cropSize method extrapolationValue',
  Cumsum: 'cumsum x axis exclusive reverse',
  DepthToSpace: 'depthToSpace x blockSize dataFormat',
  DepthwiseConv2dNative: `depthwiseConv2d ${CONVOLUTION} dimRoundingMode | depthwiseConv2D`,
  ExpandDims: 'expandDims input dim | reshape Reshape',
  FFT: 'spectral.fft input',
  Fill: 'fill shape value dtype',
  FusedBatchNorm:
    'batchNorm x mean variance offset scale varianceEpsilon | batchNormalization BatchNormalization',
  FusedConv2D: 'fused.conv2d {} | fusedConv2d',
  FusedDepthwiseConv2D: 'fused.depthwiseConv2d {} | fusedDepthwiseConv2D',
  GatherNd: 'gatherND params indices',
  GatherV2: 'gather x indices axis batchDims | gather Gather',
  IFFT: 'spectral.ifft input',
  Identity: 'clone x | reshape Reshape',
  Imag: 'imag input',
  IsNan: 'isNaN x',
  LRN: 'localResponseNormalization x depthRadius bias alpha beta | localResponseNormalization4D',
  LeakyRelu: 'leakyRelu x alpha | maximum Maximum',
  LinSpace: 'linspace start stop num',
  Max: 'max x reductionIndices keepDims',
  MaxPool: `maxPool x ${WINDOW} dimRoundingMode`,
  MaxPool3D: `maxPool3d x ${WINDOW} dimRoundingMode dataFormat`,
  Mean: 'mean x axis keepDims | sum Sum',
  Multiply: 'mul a b | multiply Mul',
  NonMaxSuppressionV3: `image.nonMaxSuppression ${SUPPRESSION}`,
  NonMaxSuppressionV5: `image.nonMaxSuppressionWithScore ${SUPPRESSION} softNmsSigma`,
  OneHot: 'oneHot indices depth onValue offValue',
  Pack: 'stack * axis | concat Concat',
  PadV2: 'pad x paddings constantValue',
  Prelu: 'prelu x alpha',
  Real: 'real input',
  RealDiv: 'div a b | realDivide Div',
  Reshape: 'reshape x shape',
  ResizeBilinear: 'image.resizeBilinear images size alignCorners halfPixelCenters',
  ResizeNearestNeighbor: 'image.resizeNearestNeighbor images size alignCorners halfPixelCenters',
  Reverse: 'reverse x dims',
  ScatterNd: 'scatterND indices updates shape',
  Select: 'where condition t e | select SelectV2',
  Slice: 'slice x begin size',
  Softmax: 'softmax logits dim',
  SpaceToBatchND: 'spaceToBatchND x blockShape paddings',
  SparseToDense: 'sparseToDense sparseIndices sparseValues outputShape defaultValue',
  SplitV: 'split x numOrSizeSplits axis',
  Step: 'step x alpha',
  StridedSlice:
    'stridedSlice x begin end strides beginMask endMask ellipsisMask newAxisMask shrinkAxisMask',
  Sub: 'sub a b | subtract',
  Neg: 'neg x | neg Negate',
  Tile: 'tile x reps',
  TopK: 'topk x k sorted',
  Transpose: 'transpose x perm',
  Unpack: 'unstack value axis',
  UnsortedSegmentSum: 'unsortedSegmentSum x segmentIds numSegments',
  _FusedMatMul: 'fused.matMul {} | fusedBatchMatMul',
};
// Ops whose public name is their own in lower camel case, by their arguments.
const REGULAR = {
  'x': `Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Diag Elu Erf Exp Expm1 Floor IsFinite
    IsInf Log Log1p LogicalNot OnesLike Reciprocal Relu Relu6 Round Rsqrt Selu Sigmoid Sign Sin
    Sinh Softplus Sqrt Square Tan Tanh ZerosLike`,
  'a b': `Add Atan2 Equal FloorDiv Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum Mod NotEqual Pow SquaredDifference`,
  'x axis': 'ArgMax ArgMin',
  'x axis keepDims': 'All Any Min Prod Sum',
};

function parse([op, text]) {
  const [[path, ...parameters], names] = text.split(' | ').map(part => part.split(' '));
  return [op, {path: path.split('.'), parameters, names: names ?? [path.split('.').at(-1)]}];
}

const CALLS = new Map([
  ...Object.entries(IRREGULAR),
  ...Object.entries(REGULAR).flatMap(([parameters, ops]) =>
    ops.split(/\s+/).map(op => [op, `${op[0].toLowerCase()}${op.slice(1)} ${parameters}`])),
].map(parse));

/** The ops that the backend has, by their present names. */
export function legacyKernels(backend, registered) {
  const has = name => registered.includes(name) || implementsMethod(backend, name);
  const renamed = [...CALLS.values()].flatMap(({names}) => names).filter(name => !CALLS.has(name));
  const found = [...CALLS].filter(([, {names}]) => names.some(has)).map(([op]) => op);
  return [...new Set([...registered.filter(name => !renamed.includes(name)), ...found])];
}

/** The outputs of the public op, or null if it has no entry here. */
export function callPublicOp(tf, op, tensors, attrs) {
  if (!CALLS.has(op)) return null;
  const {path, parameters} = CALLS.get(op);
  const named = {...tensors, ...attrs};
  const values = {...named, '*': Object.values(tensors), '{}': named};
  const result = path.reduce((scope, name) => scope[name], tf)(...parameters.map(p => values[p]));
  return result.dataId ? [result] : Object.values(result);
}

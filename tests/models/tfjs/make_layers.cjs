// Saves small layers models of every kind with TensorFlow.js itself: node make_layers.cjs TFJS OUT
const fs = require('fs'), path = require('path');
const [folder, out] = process.argv.slice(2);
const load = require('module').createRequire(path.join(folder, 'index.js'));
const tf = load('@tensorflow/tfjs-core');
load('@tensorflow/tfjs-backend-cpu');
const {layers: L, input, model, sequential} = load('@tensorflow/tfjs-layers');

const chain = (inputShape, ...layers) => sequential({layers: [L.inputLayer({inputShape}), ...layers]});
const each = (shape, layers) => {
  const x = input({shape});
  return model({inputs: x, outputs: layers.flatMap(layer => layer.apply(x))});
};
const first = {dataFormat: 'channelsFirst'};
const conv = {filters: 2, kernelSize: 2};
const cell = {units: 2, recurrentInitializer: 'zeros'};  // the default needs the chained ops
const sequences = {...cell, returnSequences: true};
const activations = 'elu selu relu relu6 sigmoid hardSigmoid softplus softsign tanh softmax logSoftmax gelu mish swish';

const models = {
  images: each([6, 5, 3], [
    L.conv2d({...conv, activation: 'relu', strides: 2, padding: 'same'}),
    L.conv2d({...conv, activation: 'tanh', dilationRate: 2, useBias: false}),
    L.conv2d({...conv, ...first}),
    L.conv2dTranspose({...conv, strides: 2}),
    L.conv2dTranspose({...conv, kernelSize: 3, strides: 2, padding: 'same'}),
    L.depthwiseConv2d({kernelSize: 2, depthMultiplier: 2}),
    L.separableConv2d({...conv, activation: 'sigmoid'}),
    L.maxPooling2d({}), L.averagePooling2d({poolSize: 3, strides: 1, padding: 'same'}),
    L.maxPooling2d(first), L.globalAveragePooling2d({}), L.globalMaxPooling2d(first),
    L.zeroPadding2d({padding: [[1, 0], [2, 1]]}), L.cropping2D({cropping: [[1, 0], [2, 1]]}),
    L.upSampling2d({size: [2, 3]}), L.upSampling2d({interpolation: 'bilinear'}),
    L.rescaling({scale: 2, offset: -1}),
    L.batchNormalization(), L.batchNormalization({center: false, scale: false}),
    L.flatten(), L.flatten(first), L.permute({dims: [3, 1, 2]}), L.reshape({targetShape: [null, 9]}),
    L.prelu({sharedAxes: [1, 2]}),
  ]),
  volumes: each([3, 4, 3, 2], [
    L.conv3d(conv), L.conv3dTranspose(conv), L.maxPooling3d({}), L.averagePooling3d({}),
  ]),
  steps: each([4, 3], [
    L.conv1d({...conv, strides: 2}), L.maxPooling1d({}), L.averagePooling1d({strides: 1}),
    L.globalAveragePooling1d({}), L.globalMaxPooling1d({}), L.layerNormalization(),
    L.dense({units: 2}), L.timeDistributed({layer: L.dense({units: 2, activation: 'tanh'})}),
    L.simpleRNN(sequences), L.gru({...cell, goBackwards: true}), L.lstm({...cell, returnState: true}),
    L.bidirectional({layer: L.lstm(sequences)}), L.bidirectional({layer: L.gru({...cell}), mergeMode: 'ave'}),
  ]),
  activations: chain([4], L.dense({units: 6}), L.dropout({rate: 0.5}), each([6], [L.reLU({maxValue: 0.5})])),
  tokens: sequential({layers: [
    L.embedding({inputDim: 3, outputDim: 4, inputLength: 8, maskZero: true}), L.lstm({...cell}),
  ]}),
  masked: chain([8], L.embedding({inputDim: 2, outputDim: 1}), L.reLU(), L.masking(), L.simpleRNN({...cell})),
  stateful: sequential({layers: [L.lstm({...cell, stateful: true, batchInputShape: [1, 3, 2]})]}),
};

const [a, b] = [input({shape: [4]}), input({shape: [4]})];
const shared = L.dense({units: 3});
const pair = [shared.apply(a), shared.apply(b)];
const repeated = pair.map(x => L.repeatVector({n: 2}).apply(x));
models.merges = model({inputs: [a, b], outputs: [
  ...['add', 'multiply', 'average', 'maximum', 'minimum', 'concatenate'].map(name => L[name]({}).apply(pair)),
  L.dot({axes: -1, normalize: true}).apply(pair), L.dot({axes: [2, 2]}).apply(repeated),
  L.dot({axes: 1}).apply(repeated), chain([3], L.dense({units: 2})).apply(pair[0]),
  ...activations.split(' ').map(activation => L.activation({activation}).apply(pair[0])),
  ...[L.leakyReLU(), L.elu(), L.softmax(), L.thresholdedReLU({theta: 0.1})].map(layer => layer.apply(pair[1])),
]});

let seed = 1;
for (const [name, built] of Object.entries(models)) {
  for (const weight of built.weights) {
    const low = weight.name.includes('variance') ? 0.5 : -1;
    weight.write(tf.randomUniform(weight.shape, low, 1, 'float32', seed++));
  }
  built.save(tf.io.withSaveHandler(async ({modelTopology, weightSpecs, weightData}) => {
    const weightsManifest = [{paths: [`${name}.bin`], weights: weightSpecs}];
    fs.writeFileSync(path.join(out, `${name}.json`), JSON.stringify({modelTopology, weightsManifest}));
    fs.writeFileSync(path.join(out, `${name}.bin`), Buffer.from(weightData));
  }));
}

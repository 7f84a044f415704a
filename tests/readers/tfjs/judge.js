// TensorFlow.js as the judge: node judge.js PACKAGES FOLDER SEED
//
// It makes each model of MADE, with seeded weights, and saves it in FOLDER as a browser would. A folder that is there
// already has a graph model, which it loads and saves again. Then it loads each model back, runs it, and writes run.json.

const fs = require("fs");
const path = require("path");

const [packages, top, seed] = process.argv.slice(2);
const tf = require(path.resolve(packages, "@tensorflow/tfjs"));
const k = tf.layers;

let draws = 1000 * Number(seed);
const uniform = (shape, low, high) => tf.randomUniform(shape, low, high, "float32", ++draws);

let inputs, feeds;
function fed(values) {
  inputs.push(tf.input({ shape: values.shape.slice(1) }));
  feeds.push(values);
  return inputs.at(-1);
}
const floats = (...shape) => fed(uniform([3, ...shape], -3, 3));
const words = () => fed(tf.tensor([[3, 1, 4, 0, 0], [0, 0, 5, 2, 6], [1, 0, 2, 0, 7]]));
const chain = (x, ...layers) => layers.reduce((y, layer) => layer.apply(y), x);
const each = (x, ...layers) => layers.flatMap((layer) => layer.apply(x));
const model = (outputs) => tf.model({ inputs, outputs: outputs.flat() });
const masking = () => k.embedding({ inputDim: 8, outputDim: 4, maskZero: true });
const first = { dataFormat: "channelsFirst" };
const sequences = { units: 3, returnSequences: true };

const ACTIVATIONS = "elu selu relu relu6 hardSigmoid softplus softsign tanh softmax logSoftmax gelu mish swish";

const MADE = {
  core() {
    const [x, y, row] = [floats(4, 5), floats(4, 5), floats(5)];
    return model([
      each(x, ...ACTIVATIONS.split(" ").map((activation) => k.activation({ activation }))),
      each(x, k.reLU({ maxValue: 2 }), k.leakyReLU(), k.prelu({ sharedAxes: [1] }), k.elu(), k.thresholdedReLU()),
      each(x, k.softmax({ axis: -1 }), k.dense({ units: 2, activation: "sigmoid" }), k.permute({ dims: [2, 1] }), k.flatten()),
      each(x, k.batchNormalization({ center: false }), k.layerNormalization(), k.layerNormalization({ axis: [1, 2] })),
      each(x, k.dropout({ rate: 0.5 }), k.spatialDropout1d({ rate: 0.5 }), k.gaussianNoise({ stddev: 1 })),
      each(x, k.gaussianDropout({ rate: 0.5 }), k.alphaDropout({ rate: 0.5 }), k.reshape({ targetShape: [2, null] })),
      each(x, k.rescaling({ scale: 0.5, offset: 1 })),
      each(row, k.repeatVector({ n: 2 })),
      each([x, y], k.multiply(), k.average(), k.maximum(), k.minimum(), k.concatenate({ axis: 1 })),
      each([x, y], k.dot({ axes: 1 }), k.dot({ axes: -1, normalize: true })),
      each([x, row], k.add(), k.dot({ axes: [2, 1] })),
    ]);
  },
  pictures() {
    const [line, x, volume] = [floats(7, 2), floats(6, 7, 2), floats(4, 4, 4, 2)];
    const window = { filters: 3, kernelSize: 3 };
    return model([
      each(line, k.conv1d({ ...window, dilationRate: 2 }), k.maxPooling1d({ poolSize: 2, padding: "same" })),
      each(line, k.averagePooling1d({ poolSize: 3 }), k.globalAveragePooling1d(), k.globalMaxPooling1d()),
      each(x, k.conv2d({ ...window, strides: 2, padding: "same" }), k.conv2d({ filters: 2, kernelSize: 2, ...first })),
      each(x, k.depthwiseConv2d({ kernelSize: 3, depthMultiplier: 2, dilationRate: 2, padding: "same" })),
      each(x, k.separableConv2d({ ...window, dilationRate: 2, padding: "same" })),
      each(x, k.conv2dTranspose({ ...window, strides: 2 }), k.conv2dTranspose({ ...window, strides: 2, padding: "same" })),
      each(x, k.upSampling2d({ size: [2, 3] }), k.upSampling2d({ interpolation: "bilinear" })),
      each(x, k.zeroPadding2d({ padding: [[0, 1], [2, 0]] }), k.cropping2D({ cropping: [[1, 0], [2, 1]] })),
      each(x, k.averagePooling2d({ poolSize: 3, strides: 2, padding: "same" }), k.maxPooling2d({ poolSize: 2, ...first })),
      each(x, k.globalMaxPooling2d({}), k.globalAveragePooling2d(first), k.flatten(first), k.batchNormalization()),
      each(volume, k.conv3d({ ...window, padding: "same" }), k.maxPooling3d({ poolSize: 2 })),
    ]);
  },
  recurrent() {
    const x = floats(5, 4);
    const [, ...states] = k.lstm({ units: 3, returnState: true }).apply(x);
    const cell = [k.gruCell({ units: 2 }), k.lstmCell({ units: 3 })];
    return model([
      each(x, k.simpleRNN({ units: 2, goBackwards: true }), k.gru(sequences), k.rnn({ cell, returnSequences: true })),
      each(x, k.bidirectional({ layer: k.lstm(sequences), mergeMode: "ave" })),
      each(x, k.timeDistributed({ layer: k.dense({ units: 2 }) })),
      k.lstm({ units: 3, recurrentActivation: "sigmoid" }).apply(x, { initialState: states }),
      each(floats(3, 4, 4, 2), k.convLstm2d({ filters: 2, kernelSize: 3, padding: "same" })),
    ]);
  },
  masks() {
    const x = chain(words(), masking(), k.dropout({ rate: 0.5 }));
    return model([
      chain(x, k.bidirectional({ layer: k.gru(sequences) }), k.dense({ units: 2 }), k.lstm(sequences)),
      each(x, k.lstm({ units: 2 }), k.globalAveragePooling1d()),
    ]);
  },
  nested() {
    const inner = tf.input({ shape: [4] });
    const base = tf.model({ inputs: inner, outputs: chain(inner, k.dense({ units: 4 }), k.batchNormalization()) });
    const head = tf.sequential({ layers: [k.dense({ units: 2, inputShape: [4], trainable: false })] });
    const shared = k.dense({ units: 4, name: "usedTwice" });
    return model([chain(floats(4), shared, base, shared, head), base.apply(floats(4))]);
  },
  async trained() {
    const made = tf.sequential({ layers: [k.dense({ units: 3, inputShape: [4] }), k.dense({ units: 1 })] });
    floats(4);
    made.compile({ optimizer: "adam", loss: "meanSquaredError" });
    await made.trainOnBatch(feeds[0], uniform([3, 1], 0, 1));
    return made;
  },
  strayMask: () => model([chain(words(), masking(), k.lstm({ units: 2 }), k.repeatVector({ n: 5 }), k.lstm(sequences))]),
};

function save(made, folder) {
  const handler = tf.io.withSaveHandler(async ({ weightSpecs, weightData, ...rest }) => {
    const weightsManifest = [{ paths: ["./model.weights.bin"], weights: weightSpecs }];
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(path.join(folder, "model.json"), JSON.stringify({ ...rest, weightsManifest }));
    fs.writeFileSync(path.join(folder, "model.weights.bin"), Buffer.from(tf.io.CompositeArrayBuffer.join(weightData)));
    return {};
  });
  return made.save(handler, { includeOptimizer: true });
}

function saved(folder) {
  const weights = async (manifest) => {
    const shards = manifest.flatMap((group) => group.paths.map((name) => fs.readFileSync(path.join(folder, name))));
    return [tf.io.getWeightSpecs(manifest), new Uint8Array(Buffer.concat(shards)).buffer];
  };
  return { load: () => tf.io.getModelArtifactsForJSON(readJson(folder, "model.json"), weights) };
}

const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(...parts), "utf8"));
const listed = (tensor) => ({ dtype: tensor.dtype, shape: tensor.shape, values: Array.from(tensor.dataSync()) });

function record(folder, given, answers) {
  const run = { inputs: given.map(listed), outputs: [answers].flat().map(listed) };
  fs.writeFileSync(path.join(folder, "run.json"), JSON.stringify(run));
}

async function main() {
  tf.enableProdMode();
  await tf.setBackend("cpu");
  for (const name of fs.readdirSync(top)) {
    const folder = path.join(top, name);
    const given = readJson(folder, "run.json").inputs.map(({ values, shape, dtype }) => tf.tensor(values, shape, dtype));
    const graph = await tf.loadGraphModel(saved(folder));
    await save(graph, path.join(folder, "again"));
    record(folder, given, await graph.executeAsync(given));
  }
  for (const [name, make] of Object.entries(MADE)) {
    [inputs, feeds] = [[], []];
    const [made, folder] = [await make(), path.join(top, name)];
    for (const weight of made.weights) {
      weight.write(uniform(weight.shape, weight.name.includes("variance") ? 0.3 : -0.7, 0.9));
    }
    await save(made, folder);
    record(folder, feeds, (await tf.loadLayersModel(saved(folder))).predict(feeds));
  }
}

main();

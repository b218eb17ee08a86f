// Runs a folder through React Native ExecuTorch's own tasks, and compares the result with PyTorch.
//
// The package comes from npm. Its native half cannot run under Node, so a mock makes the checks that
// its C++ makes, and react_native_bridge.py runs the program on ExecuTorch's runtime.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';

const USAGE = `Usage: check_react_native.mjs chat|embed|classify|embed-image|whisper FOLDER CHECKPOINT
         [--audio FILE.wav] [--python python3] [--backend-lib FILE]
Compile FOLDER with --target 1.4 --dtype f32. whisper needs --audio: under 29 s of English at 16 kHz.`;
const VERSION = '0.10.2';
const TOLERANCE = 1e-3;

const string = { type: 'string' };
const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: { audio: string, python: { ...string, default: 'python3' }, 'backend-lib': string },
});
const [task, folder, checkpoint] = positionals;
const tasks = { chat, embed, classify, 'embed-image': embedImage, whisper };
if (!Object.hasOwn(tasks, task) || positionals.length !== 3 || (task === 'whisper' && !options.audio)) {
  console.error(USAGE);
  process.exit(2);
}
const file = (name) => path.join(folder, name);
const json = (name) => JSON.parse(fs.readFileSync(file(name), 'utf8'));
const modelPath = ['react_native.pte', 'model.pte'].map(file).find(fs.existsSync);
const tokenizerPath = file('tokenizer.json');
assert(modelPath, `${folder} has no model.pte`);

// The package, without its peers and without the script that downloads its binaries.
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'react-native-'));
process.on('exit', () => fs.rmSync(scratch, { recursive: true }));
const flags = ['--ignore-scripts', '--legacy-peer-deps', '--no-audit', '--loglevel=error'];
execFileSync('npm', ['install', '--prefix', scratch, ...flags, `react-native-executorch@${VERSION}`]);
const peers = {
  'react-native-worklets': `export const createWorkletRuntime = () => ({});
    export const runOnRuntimeAsync = async (_, work, ...rest) => work(...rest);
    export const scheduleOnRN = (work, ...rest) => work(...rest);
    export const createSynchronizable = (it) => ({ getBlocking: () => it, setBlocking: (to) => (it = to) });`,
  'react-native-blob-util': `import fs from 'node:fs/promises'; export default { fs };`,
};
for (const [name, source] of Object.entries(peers)) {
  const place = path.join(scratch, 'node_modules', name);
  fs.mkdirSync(place);
  fs.writeFileSync(path.join(place, 'package.json'), '{"type": "module", "main": "index.js"}');
  fs.writeFileSync(path.join(place, 'index.js'), source);
}
const published = (name) =>
  import(pathToFileURL(`${scratch}/node_modules/react-native-executorch/lib/module/extensions/${name}.js`));

// Native calls are synchronous, so Python is reached through named pipes.
const pipes = ['requests', 'answers'].map((name) => path.join(scratch, name));
execFileSync('mkfifo', pipes);
const bridge = fileURLToPath(new URL('react_native_bridge.py', import.meta.url));
// A Python that lacks a package would never open the pipes.
execFileSync(options.python, [bridge, '--ready'], { stdio: 'inherit' });
const rest = [checkpoint, options['backend-lib']].filter(Boolean);
spawn(options.python, [bridge, ...pipes, ...rest], { stdio: 'inherit' }).unref();
const [requests, answers] = [fs.openSync(pipes[0], 'w'), fs.openSync(pipes[1], 'r')];

function python(...call) {
  fs.writeFileSync(requests, JSON.stringify(call) + '\n');
  const [buffer, parts] = [Buffer.alloc(1 << 16), []];
  while (!parts.at(-1)?.endsWith('\n')) {
    const count = fs.readSync(answers, buffer);
    assert(count > 0, `the call of ${call[0]} failed`);
    parts.push(buffer.toString('ascii', 0, count));
  }
  return JSON.parse(parts.join(''));
}

function createTensor(shape, dtype) {
  const numel = shape.reduce((a, b) => a * b, 1);
  const self = {
    dtype, shape, numel, data: Array(numel).fill(0),
    setData(from) {
      assert.equal(from.length, numel);
      return Object.assign(self, { data: Array.from(from, Number) });
    },
    getData: (to) => (to.set(self.data), to),
    copyTo: (to) => to.setData(self.data),
    through: (step, ...rest) => step(self, ...rest),
    throughIf: (holds, step, ...rest) => (holds ? step(self, ...rest) : self),
    dispose() {},
  };
  return self;
}

const fits = (size, { kind, value, range }) =>
  kind === 'constant' ? size === value
    : size >= range.min && size <= range.max && (size - range.min) % range.step === 0;

function loadModel(model) {
  const constant = (value) => ({ kind: 'constant', value });
  const tensor = (dtype, shape) => ({ kind: 'Tensor', dtype, shape });
  if (model === 'voice detector') {
    // Whisper's task loads the package's own, which only streaming calls.
    const frames = { kind: 'range', range: { min: 1, max: 1000, step: 1 } };
    const inputs = [tensor('float32', [frames, constant(512)])];
    const outputs = [tensor('float32', [constant(1), frames, constant(2)])];
    return { schema: { forward: { inputs, outputs, runtimeConstraints: [] } }, dispose() {} };
  }
  const schema = JSON.parse(python('constant', model, 'get_model_schema')?.[0] ?? '{}');
  for (const [name, known] of Object.entries(python('signatures', model))) {
    const fixed = (ports) => ports.map((it) => tensor(it.dtype, it.sizes.map(constant)));
    schema[name] ??= { inputs: fixed(known.inputs), outputs: fixed(known.outputs), runtimeConstraints: [] };
    assert(Array.isArray(schema[name].runtimeConstraints));
    for (const side of ['inputs', 'outputs']) {
      assert.equal(schema[name][side].length, known[side].length);
      known[side].forEach(({ dtype, sizes }, at) => {
        const own = schema[name][side][at];
        const holds = ({ value, range }, axis) =>
          range ? 0 < range.min && range.min <= range.max && range.max <= sizes[axis] : value === sizes[axis];
        assert(dtype && dtype === own.dtype, `${name}: ${side}[${at}] has the wrong type`);
        assert(own.shape.length === sizes.length && own.shape.every(holds), `${name}: ${side}[${at}] has the wrong shape`);
      });
    }
  }
  function execute(name, inputs, outputs) {
    schema[name].inputs.forEach(({ dtype, shape }, at) => {
      assert.deepEqual([inputs[at].dtype, inputs[at].shape.length], [dtype, shape.length]);
      assert(shape.every((dim, axis) => fits(inputs[at].shape[axis], dim)), `${name}: input ${at} does not fit`);
    });
    return python('execute', model, name, inputs).map(({ shape, data }, at) => {
      assert.deepEqual(shape, outputs[at].shape);
      return outputs[at].setData(data);
    });
  }
  return { schema, execute, dispose() {} };
}

const loadTokenizer = (own) => ({
  encode: (text) => Int32Array.from(python('encode', own, text)),
  decode: (ids) => python('ask', own, 'decode', [...ids]),
  tokenToId: (token) => python('ask', own, 'token_to_id', token) ?? undefined,
  getVocabSize: () => python('ask', own, 'get_vocab_size'),
  dispose() {},
});

/** The tokens that were in the cache as each answer began. */
const prompts = [];

/** Makes the calls that TextLLMRunner makes at temperature 0. */
function createLLMRunner(model, tokenizer) {
  const [ends, [longest]] = ['get_eos_ids', 'get_max_seq_len'].map((it) => python('constant', model, it));
  const held = [];
  function advance(tokens) {
    assert(tokens.length > 0 && tokens.length <= longest);
    return python('advance', model, tokens, held.push(...tokens) - tokens.length);
  }
  const prefill = (text) => advance(python('encode', tokenizer, text));
  function generate(prompt, { maxNewTokens }, onToken) {
    let token = prefill(prompt);
    prompts.push([...held]);
    for (let count = 1; ; count++, token = advance([token])) {
      onToken(python('ask', tokenizer, 'decode', [token], false));
      if (ends.includes(token) || count === maxNewTokens) return {};
    }
  }
  const reset = (to = 0) => void held.splice(to);
  return { prefill, generate, reset, getKVCacheState: () => ({ pos: held.length }), dispose() {} };
}

const greatest = (values) => values.reduce((a, b) => Math.max(a, b));
globalThis.__rnexecutorch_jsi__ = {
  createTensor, loadModel, nlp: { loadTokenizer }, llm: { createLLMRunner },
  math: {
    argmax: (from, to) => to.setData([from.data.indexOf(greatest(from.data))]),
    softmax(from, to) {
      const most = greatest(from.data);
      const powers = from.data.map((it) => Math.exp(it - most));
      const sum = powers.reduce((a, b) => a + b);
      return to.setData(powers.map((it) => it / sum));
    },
  },
  cv: {
    // The picture has the model's size already, since OpenCV's filters are not mocked.
    resize: (from, to) => (assert.deepEqual(from.shape, to.shape), from.copyTo(to)),
    toChannelsFirst(from, to) {
      const area = from.numel / 3;
      return to.setData(from.data.map((_, at) => from.data[(at % area) * 3 + Math.floor(at / area)]));
    },
    normalize(from, to, { alpha, beta }) {
      const colour = (at) => Math.floor((at * 3) / from.numel);
      return to.setData(from.data.map((it, at) => it * alpha[colour(at)] + beta[colour(at)]));
    },
  },
};

function near(ours, theirs) {
  assert.equal(ours.length, theirs.length);
  const error = greatest(theirs.map((it, at) => Math.abs(it - ours[at]))) / greatest(theirs.map(Math.abs));
  assert(error <= TOLERANCE, `it is off by ${error} of the largest value`);
  return `${ours.length} values, within ${error.toExponential(1)} of the largest`;
}

async function chat() {
  const { createLLMChatSession } = await published('llm/tasks/llmChatSession');
  const generationConfig = { temperature: 0, echo: false, maxNewTokens: 16 };
  const tokenizerConfigPath = file('tokenizer_config.json');
  const session = await createLLMChatSession({ modelPath, tokenizerPath, tokenizerConfigPath }, { generationConfig });
  for (const text of ['My name is Ada.', 'What is my name?']) {
    const answer = (await session.sendMessage(text)).messages.at(-1).content;
    const truth = python('true_answer', session.getHistory().slice(0, -1), generationConfig.maxNewTokens);
    assert.deepEqual(prompts.at(-1), truth.prompt);
    assert.equal(answer, truth.text);
    console.log(`${truth.prompt.length} tokens of prompt, and ${JSON.stringify(answer)}`);
  }
}

async function embed() {
  const { createTextEmbedder } = await published('nlp/tasks/textEmbedding');
  const embedder = await createTextEmbedder({ modelPath, tokenizerPath });
  const { cls_token: start = '', sep_token: end = '' } = json('tokenizer_config.json');
  for (const text of ['Hello', 'A ship left the harbour early in the morning. '.repeat(20)]) {
    const vector = await embedder.embed((start.content ?? start) + text + (end.content ?? end));
    console.log(near(vector, python('true_embedding', text)));
  }
}

/** The options that docs/react-native.md gives, and a picture of stripes. */
function imageCase() {
  const { image_mean: mean, image_std: std } = json('preprocessor_config.json');
  const normalizeOpts = { alpha: std.map((it) => 1 / (255 * it)), beta: mean.map((it, at) => -it / std[at]) };
  const [height, width] = python('signatures', modelPath).forward.inputs[0].sizes.slice(2);
  const data = Uint8Array.from({ length: height * width * 3 }, (_, at) => ((at / 3) % width) * (2 + (at % 3)) + at / 999);
  const modelOpts = { resizeMode: 'stretch', interpolation: 'linear', normalizeOpts };
  const pixels = { dtype: 'uint8', shape: [height, width, 3], data: [...data] };
  return { modelOpts, pixels, image: { data, width, height, format: 'rgb', layout: 'hwc' } };
}

async function classify() {
  const { createClassifier } = await published('cv/tasks/classification');
  const { modelOpts, pixels, image } = imageCase();
  const labels = [...python('constant', modelPath, 'get_labels').keys()];
  const classifier = await createClassifier({ modelPath, modelOpts: { ...modelOpts, labels } });
  const results = (await classifier.classify(image)).sort((a, b) => a.label - b.label);
  console.log(near(results.map((it) => it.confidence), python('true_image', pixels, true)));
}

async function embedImage() {
  const { createImageEmbedder } = await published('cv/tasks/imageEmbedding');
  const { modelOpts, pixels, image } = imageCase();
  const embedder = await createImageEmbedder({ modelPath, modelOpts });
  console.log(near(await embedder.embed(image), python('true_image', pixels, false)));
}

async function whisper() {
  const { createWhisperSpeechToText, WHISPER_LANGUAGES } = await published('speech/tasks/whisperSpeechToText');
  const vadModel = { modelPath: 'voice detector' };
  const speech = await createWhisperSpeechToText({ modelPath, tokenizerPath, vadModel, supportedLanguages: WHISPER_LANGUAGES });
  const samples = python('samples', options.audio);
  const text = await speech.transcribe(Float32Array.from(samples), { language: 'en' });
  assert.equal(text, python('true_transcript', samples));
  console.log(JSON.stringify(text));
}

await tasks[task]();
console.log(`${task}: ${modelPath} agrees with PyTorch under react-native-executorch ${VERSION}`);

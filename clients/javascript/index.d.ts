export type Texts = string | string[];
export type TextFormat =
  | "text" | "html" | "markdown" | "mdx" | "po" | "xliff" | "json"
  | "yaml" | "android" | "strings" | "properties" | "srt" | "vtt" | "ass";
export type Preset = "fastest" | "fast" | "balanced" | "best";

export interface Options {
  /** Aborting it cancels the request. */
  signal?: AbortSignal;
  model?: string;
  halting_threshold?: number;
  preset?: Preset;
  target_macs_per_token?: number;
  max_steps?: number;
  min_halting_threshold?: number;
  deadline_ms?: number;
  priority?: "interactive" | "batch";
  /** If false, nothing proposes tokens, and a model with a draft runs at threshold 1. */
  draft?: boolean;
  details?: boolean;
  trace?: boolean;
  top_logprobs?: number;
}

export interface TranslateOptions extends Options {
  max_tokens?: number;
  min_tokens?: number;
  source?: string;
  target?: string;
  beam_size?: number;
  length_penalty?: number;
  n_best?: number;
  format?: TextFormat;
  /** Terms with their translations, or the name of one of the server's glossaries. `^Open$` matches only a whole string. */
  glossary?: Record<string, string> | string;
  raw?: boolean;
  segments?: boolean;
  min_confidence?: number;
}

export interface FileOptions
  extends Omit<TranslateOptions, "details" | "trace" | "top_logprobs" | "n_best" | "format" | "raw" | "segments"> {
  format?: TextFormat | "docx";
  encoding?: string;
}

export interface GenerateOptions extends Options {
  max_tokens?: number;
  min_tokens?: number;
  n?: number;
  temperature?: number;
  top_k?: number;
  top_p?: number;
  repetition_penalty?: number;
  presence_penalty?: number;
  frequency_penalty?: number;
  seed?: number;
  ignore_eos?: boolean;
  stop?: Texts;
  /** By token id, from -100 to 100. */
  logit_bias?: Record<number, number>;
  response_format?:
    | { type: "text" | "json_object" }
    | { type: "json_schema"; json_schema: { schema: object; name?: string; description?: string; strict?: boolean } };
  structured_outputs?: { json: object | string } | { choice: string[] } | { regex: string };
}

export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: Record<string, unknown>; strict?: boolean };
}

export interface ToolCall {
  id: string;
  type: "function";
  /** `arguments` is a JSON object. */
  function: { name: string; arguments: string };
}

/** In a stream, a call's first piece has its id, type and name. Each later one adds to its arguments. */
export interface ToolCallDelta {
  index: number;
  id?: string;
  type?: "function";
  function: { name?: string; arguments: string };
}

export interface ChatMessage {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  /** Null only beside `tool_calls`. */
  content: string | { type: "text"; text: string }[] | null;
  name?: string;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}

export interface ChatOptions extends Omit<GenerateOptions, "details"> {
  max_completion_tokens?: number;
  logprobs?: boolean;
  user?: string;
  stream_options?: { include_usage?: boolean };
  tools?: Tool[];
  tool_choice?: "auto" | "none" | "required" | { type: "function"; function: { name: string } };
  parallel_tool_calls?: boolean;
  add_generation_prompt?: boolean;
  continue_final_message?: boolean;
  chat_template_kwargs?: Record<string, string | number | boolean>;
}

/** OpenAI's reply. In a chunk of a stream, a choice has a `delta` in place of its `message`. */
export interface ChatCompletion<Choice = { message: { role: "assistant"; content: string | null; tool_calls?: ToolCall[] } }> {
  id: string;
  model: string;
  choices: (Choice & { index: number; finish_reason: "stop" | "length" | "tool_calls" | null; logprobs: unknown })[];
  usage?: Record<string, unknown>;
  /** Only if there are any. In a stream, they are on the last chunk. */
  warnings?: Result["warnings"];
}

export type ChatChunk = ChatCompletion<{ delta: { role?: "assistant"; content?: string; tool_calls?: ToolCallDelta[] } }>;

export interface ScoreOptions extends Options {
  text?: Texts;
  prompt?: Texts;
  source?: string;
  target?: string;
  end_token?: boolean;
}

export interface Token {
  id: number;
  text: string;
  /** Offsets count code points, as `Array.from(text)` does. */
  start: number | null;
  end: number | null;
  segment: number;
  steps: number;
  logprob?: number;
  /** True if a draft proposed the token, and the model kept it. */
  draft?: boolean;
  top_logprobs?: { id: number; text: string; logprob: number }[];
  halts?: number[];
  experts?: number[][][];
}

export interface Segment {
  /** Offsets into the input and into the result's text, counted as a token's are. */
  source_start: number;
  source_end: number;
  start: number;
  end: number;
  model: string;
  confidence: number | null;
}

export interface Result {
  text: string;
  source?: string;
  source_confidence?: number;
  target?: string;
  pivot?: string;
  finish_reason: "stop" | "length" | "repetition";
  logprob: number;
  score?: number;
  alternatives?: { text: string; score: number }[];
  warnings: { code: string; message: string }[];
  cached_tokens?: number;
  segments?: Segment[];
  input_tokens?: Token[];
  output_tokens?: Token[];
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cached_tokens: number;
  input_macs: number;
  output_macs: number;
  macs: number;
  macs_per_token: number;
  full_depth_macs: number;
  mean_steps: number;
  draft_macs: number;
  draft_tokens: number;
  accepted_draft_tokens: number;
}

export interface Reply {
  id: string;
  model: string;
  pivot_model?: string;
  halting_threshold: number | null;
  degraded_from?: number;
  results: Result[];
  usage: Usage;
  timing: { queue_ms: number; first_token_ms: number; total_ms: number };
}

export interface Delta {
  index: number;
  delta: string;
}

export interface Model {
  id: string;
  family: string;
  task: "translate" | "generate";
  demonstration: boolean;
  chat: boolean;
  directions: { source: string; target: string }[];
  languages: string[] | null;
  stages: { name: string; family: string; digest: string }[] | null;
  draft: string | null;
  sampling_defaults: Record<string, number>;
  digest: string;
  max_steps: number;
  halting_threshold: number | null;
  backend: string | null;
  device: string | null;
  dtype: string | null;
  instruction_set: string | null;
  fallback: "no_cuda_graphs" | "torch_backend" | null;
  limits: Record<string, number>;
  presets: Record<Preset, number> | null;
  calibration: Record<string, unknown> | null;
}

export class SutError extends Error {
  /** The server's code, or "timeout" or "transport". */
  code: string | null;
  param: string | null;
  status: number | null;
  requestId: string | null;
  /** If the server said when to ask again, as it does with the code "quota_exceeded". */
  retryAfterMs: number | null;
}

export interface FileReply {
  name: string;
  content: Uint8Array;
  model: string;
  halting_threshold: number | null;
  source: string;
  target: string;
  pivot: string | null;
  finish_reason: Result["finish_reason"];
  warnings: Result["warnings"];
  usage: Usage;
}

export class Client {
  /**
   * `timeoutMs` is for a whole call. A failure to connect, a 429, 502 or 503 is retried up to
   * `retries` times, no sooner than the server's Retry-After.
   */
  constructor(url?: string, options?: { apiKey?: string; timeoutMs?: number; retries?: number });
  translate(text: Texts, options?: TranslateOptions): Promise<Reply>;
  /** The suffix of `name` gives the format. The reply's `content` is the translated file. */
  translateFile(content: Blob | ArrayBuffer | Uint8Array | string, name: string, options?: FileOptions): Promise<FileReply>;
  generate(prompt: Texts, options?: GenerateOptions): Promise<Reply>;
  score(output: Texts, options: ScoreOptions): Promise<Reply>;
  /** Deltas, then the whole reply. Leaving the loop cancels the request. */
  translateStream(text: Texts, options?: TranslateOptions): AsyncGenerator<Delta | Reply>;
  generateStream(prompt: Texts, options?: GenerateOptions): AsyncGenerator<Delta | Reply>;
  chat(messages: ChatMessage[], options?: ChatOptions): Promise<ChatCompletion>;
  chatStream(messages: ChatMessage[], options?: ChatOptions): AsyncGenerator<ChatChunk>;
  models(options?: { signal?: AbortSignal }): Promise<Model[]>;
}

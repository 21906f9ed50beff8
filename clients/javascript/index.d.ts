export type Texts = string | string[];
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
  details?: boolean;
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
  format?: "text" | "html";
  raw?: boolean;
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
}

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
  top_logprobs?: { id: number; text: string; logprob: number }[];
}

export interface Result {
  text: string;
  source?: string;
  target?: string;
  pivot?: string;
  finish_reason: "stop" | "length" | "repetition";
  logprob: number;
  score?: number;
  alternatives?: { text: string; score: number }[];
  warnings: { code: string; message: string }[];
  input_tokens?: Token[];
  output_tokens?: Token[];
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  input_macs: number;
  output_macs: number;
  macs: number;
  macs_per_token: number;
  full_depth_macs: number;
  mean_steps: number;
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
  directions: { source: string; target: string }[];
  languages: string[] | null;
  digest: string;
  max_steps: number;
  halting_threshold: number | null;
  backend: string | null;
  device: string | null;
  dtype: string | null;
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
}

export class Client {
  /**
   * `timeoutMs` is for a whole call. A failure to connect, a 429, 502 or 503 is retried up to
   * `retries` times, no sooner than the server's Retry-After.
   */
  constructor(url?: string, options?: { apiKey?: string; timeoutMs?: number; retries?: number });
  translate(text: Texts, options?: TranslateOptions): Promise<Reply>;
  generate(prompt: Texts, options?: GenerateOptions): Promise<Reply>;
  score(output: Texts, options: ScoreOptions): Promise<Reply>;
  /** Deltas, then the whole reply. Leaving the loop cancels the request. */
  translateStream(text: Texts, options?: TranslateOptions): AsyncGenerator<Delta | Reply>;
  generateStream(prompt: Texts, options?: GenerateOptions): AsyncGenerator<Delta | Reply>;
  models(options?: { signal?: AbortSignal }): Promise<Model[]>;
}

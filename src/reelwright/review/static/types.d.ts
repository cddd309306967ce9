// What the server sends, and the few shapes that several files share.

type Row = {
  start: number;
  /** null is the video's end. */
  end: number | null;
  labels: string[];
  origin: string;
  picked_by: string;
  masks: string;
  cells: Record<string, string>;
};
/** `shared` names the columns that describe the whole item. */
type Item = { name: string; shared: string[] };
type Edit = { item: number; before: Row[]; after: Row[] };
type Batch = { title: string; edits: Edit[] };
type Span = { start: number; end: number };

type Score = {
  title: string;
  value: number | null;
  baseline: number | null;
  baseline_title: string;
  interval: [number, number] | null;
  basis: string[];
};
type AssistantStatus = {
  activity: { title: string; share: number | null } | null;
  jobs: string[];
  error: string | null;
  version: number;
};
type State = {
  revision: number;
  rows: Record<string, Row[]>;
  classes: string[];
  renamed: Record<string, string>;
  scores: Score[];
  fault: string | null;
  notice: string | null;
  assistant: AssistantStatus;
};
type Session = {
  task: "classify" | "events" | "segment";
  data: string;
  out: string;
  run: string;
  colours: string[];
  items: Item[];
  state: State;
};

type Finding = { item: number; code: string; text: string };
type ClipAdvice = {
  predictions: ([labels: string[], confidence: number] | null)[];
  next: number[];
  doubted: number[];
  findings: Finding[];
};
type Place = Span & { item: number };
type Dispute = Place & { label: string; given: string | null };
type EventAdvice = { random: Place[]; unsure: Place[]; disputes: Dispute[]; findings: Finding[] };
type Proposal = Span & { label: string; confidence: number };
type Answers = { events: Proposal[]; step: number; classes: string[]; likeliest: number[]; percent: number[] };
type VideoInfo = { frames: number; seconds: number; size: [width: number, height: number]; sound: boolean };
type MaskInfo = {
  /** Those of the saved masks. */
  objects: number[];
  saved: [number, number][];
  tracked: [number, number][];
  draft: "none" | "current" | "outdated";
  unmasked: boolean;
};

type Shortcut = {
  /** Such as "Ctrl+z". "#" stands for any digit, whose place among the classes goes to `run`. */
  keys: string[];
  title: string;
  run: (place: number) => unknown;
  /** Its word in the bar at the foot of the page, if it is shown there. */
  hint?: string;
  repeats?: boolean;
};
type View = { left: Node[]; centre: Node[]; right: Node[]; shortcuts: Shortcut[]; start: () => void };

type Bar = Span & {
  text: string;
  colour: string;
  look: "solid" | "outline" | "faint";
  selected?: boolean;
  pick?: () => void;
  /** Only a bar that has this can be dragged. */
  move?: (to: Span) => void;
};
type Lane = {
  title: string;
  bars?: Bar[];
  hatched?: Span[];
  curve?: { step: number; percent: number[]; colour: (step: number) => string };
  /** It stands in the lane while that has nothing else. */
  empty?: string;
};

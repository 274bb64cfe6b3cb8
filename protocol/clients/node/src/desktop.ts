// A desktop package's mapping, as the host reads it. The worker checks all of this again.

import { DesktopError } from "./errors.js";
import type { JsonObject, PlanKind } from "./interface.js";

const PERMISSION = "native.tools";
const PLATFORMS = ["desktop", "linux", "macos", "windows"];
const MAX_FRAME = 10_000_000;
const MAX_NAME_BYTES = 256;

type ValueType = "text" | "integer" | "video";
type Port = { type: string; default?: unknown; required?: boolean };

const RENDER = {
  adapterVersion: 1,
  action: "project.render",
  arguments: {
    projectId: "text",
    input: "video",
    reader: "text",
    writer: "text",
    firstFrame: "integer",
    lastFrame: "integer",
  },
  results: { asset: "video" },
} as const;

/** `listDesktopTools` says how each stands on a worker. */
export const DESKTOP_TOOLS: ReadonlyMap<string, typeof RENDER> = new Map([
  ["org.natron.Natron", RENDER],
  ["org.mltframework.melt", RENDER],
]);

export interface DesktopPackage {
  manifest: {
    runtime?: string;
    platforms?: string[];
    state?: unknown;
    permissions?: { desktop?: string[] };
    desktopTools?: { id: string; adapterVersion: number; actions?: string[] }[];
    inputs?: Record<string, Port>;
    outputs?: Record<string, Port>;
  };
  desktop?: {
    schemaVersion: number;
    tool: string;
    action: string;
    arguments: Record<string, { input: string }>;
    outputs: Record<string, string>;
  };
}

/** An output also has the facts of its `Asset`. */
export interface Video extends JsonObject {
  asset: string;
  sha256: string;
}

export interface Invocation {
  tool: string;
  adapterVersion: number;
  operation: "tool.project.render";
  arguments: { projectId: string; input: Video; reader: string; writer: string; firstFrame: number; lastFrame: number };
  /** A result's name, by output port. */
  outputs: Record<string, string>;
}

export function requiresDesktop({ manifest, desktop }: DesktopPackage): boolean {
  return (
    desktop != null || manifest?.desktopTools != null || listOf(manifest?.permissions?.desktop).includes(PERMISSION)
  );
}

/** For a runner or a planner to call before any step. It lets all other packages pass. */
export function assertMayRun(pkg: DesktopPackage, { desktop, plan }: { desktop?: unknown; plan: PlanKind }): void {
  if (!requiresDesktop(pkg)) {
    return;
  }
  if (plan !== "interactive") {
    throw new DesktopError(
      "DESKTOP_APPROVAL_REQUIRED",
      `a native step waits for a person's approval, so a plan that is ${plan} stops before it`,
    );
  }
  if (typeof desktop !== "function") {
    throw new DesktopError("DESKTOP_EXECUTION_REQUIRED", "a desktop package runs only through a desktop executor");
  }
  mappingOf(pkg);
}

export function desktopInvocation(pkg: DesktopPackage, inputs: JsonObject): Invocation {
  const [{ mapping, tool }, values] = [mappingOf(pkg), withDefaults(pkg, inputs)];
  const given = Object.entries(tool.arguments).map(([name, type]) => {
    const port = mapping.arguments[name]?.input as string;
    return [name, checked(values[port], type, `the input ${port}`)];
  });
  const bound = Object.fromEntries(given) as Invocation["arguments"];
  if (bound.lastFrame < bound.firstFrame) {
    throw new DesktopError("DESKTOP_VALUE_INVALID", `the last frame is before the first, ${bound.firstFrame}`);
  }
  const { adapterVersion, action } = tool;
  return {
    tool: mapping.tool,
    adapterVersion,
    operation: `tool.${action}`,
    arguments: bound,
    outputs: { ...mapping.outputs },
  };
}

export function desktopOutputs(pkg: DesktopPackage, nativeResult: JsonObject): Record<string, Video> {
  const outputs = Object.entries(mappingOf(pkg).mapping.outputs);
  return Object.fromEntries(
    outputs.map(([port, name]) => [port, checked(nativeResult?.[name], "video", `the result ${name}`) as Video]),
  );
}

export function withDefaults({ manifest }: DesktopPackage, inputs: JsonObject): JsonObject {
  const defaults = Object.entries(manifest.inputs ?? {}).flatMap(([name, port]) =>
    port.default == null ? [] : [[name, port.default]],
  );
  return Object.fromEntries([...defaults, ...Object.entries(inputs).filter(([, value]) => value !== undefined)]);
}

/** A package is not bound by its type, and a string has `includes` too. */
function listOf<T>(value?: T[]): T[] {
  return Array.isArray(value) ? value : [];
}

function checked(value: unknown, type: ValueType, what: string): unknown {
  const { asset, sha256 } = (value ?? {}) as Partial<Video>;
  const [fits, expected] = {
    text: [
      typeof value === "string" && /^\P{Cc}+$/u.test(value) && Buffer.byteLength(value) <= MAX_NAME_BYTES,
      `a name of 1 to ${MAX_NAME_BYTES} bytes`,
    ],
    integer: [
      Number.isInteger(value) && Number(value) >= 0 && Number(value) <= MAX_FRAME,
      `a frame from 0 to ${MAX_FRAME}`,
    ],
    video: [typeof asset === "string" && typeof sha256 === "string", "a video, with its asset and sha256"],
  }[type];
  if (!fits) {
    throw new DesktopError(
      "DESKTOP_VALUE_INVALID",
      `${what} ${value === undefined ? "is missing; it " : ""}must be ${expected}`,
    );
  }
  return value;
}

function mappingOf(pkg: DesktopPackage) {
  const { manifest, desktop: mapping } = pkg;
  function expect(holds: unknown, field: string, reason: string): asserts holds {
    if (!holds) {
      throw new DesktopError("DESKTOP_PACKAGE_INVALID", `${field}: ${reason}`);
    }
  }
  expect(requiresDesktop(pkg), "manifest.desktopTools", "the package declares none");
  if (!mapping) {
    throw new DesktopError(
      "DESKTOP_EXECUTION_REQUIRED",
      "the package has no desktop mapping, so it needs a new, mapped release",
    );
  }
  const tool = DESKTOP_TOOLS.get(mapping.tool);
  const extra = (given: object, known: string[]) => Object.keys(given ?? {}).find((key) => !known.includes(key));
  const unknown = extra(mapping, ["schemaVersion", "tool", "action", "arguments", "outputs"]);
  expect(unknown === undefined, `desktop.${unknown}`, "a mapping has no such key");
  expect(mapping.schemaVersion === 1, "desktop.schemaVersion", "this release reads 1");
  expect(tool, "desktop.tool", "it is not a reviewed tool");
  expect(mapping.action === tool.action, "desktop.action", `the tool has only ${tool.action}`);

  const surplus = extra(mapping.arguments, Object.keys(tool.arguments));
  expect(surplus === undefined, `desktop.arguments.${surplus}`, `${tool.action} has no such argument`);
  for (const [name, type] of Object.entries(tool.arguments)) {
    const [source, field] = [mapping.arguments?.[name], `desktop.arguments.${name}`];
    expect(typeof source?.input === "string" && !extra(source, ["input"]), field, 'expected {"input": PORT}');
    expect(manifest?.inputs?.[source.input]?.type === type, field, `the manifest declares no such ${type} port`);
  }
  const ports = Object.keys({ ...manifest.outputs, ...mapping.outputs });
  expect(ports.length, "desktop.outputs", "it needs at least one");
  for (const port of ports) {
    const isMapped =
      Object.hasOwn(tool.results, mapping.outputs?.[port] ?? "") && manifest.outputs?.[port]?.type === "video";
    expect(isMapped, `desktop.outputs.${port}`, "every output is a declared video, mapped to the result asset");
  }

  const declared = listOf(manifest.desktopTools).filter(
    (it) => it?.id === mapping.tool && it.adapterVersion === tool.adapterVersion,
  );
  expect(
    ["javascript", "recipe"].includes(manifest.runtime ?? ""),
    "manifest.runtime",
    'expected "javascript" or "recipe"',
  );
  expect((manifest.state ?? false) === false, "manifest.state", "a desktop package is stateless");
  expect(
    listOf(manifest.platforms).length && manifest.platforms?.every((it) => PLATFORMS.includes(it)),
    "manifest.platforms",
    "it is desktop-only",
  );
  expect(
    listOf(manifest.permissions?.desktop).includes(PERMISSION),
    "manifest.permissions.desktop",
    `it lacks "${PERMISSION}"`,
  );
  expect(
    declared.some((it) => listOf(it.actions ?? [tool.action]).includes(tool.action)),
    "manifest.desktopTools",
    "it lacks the mapping's tool and action",
  );
  return { mapping, tool };
}

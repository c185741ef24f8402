// Pure functions on settings, which hold every option's value as typed. `config` is the server's
// description of the options and methods.

import { UserError } from "../api/retry.js";
import { formatNumber } from "../utils/format.js";

const OPTIONS_REQUIRING_ERASE = ["into", "confine"];

const isBlank = (value) => String(value ?? "").trim() === "";

/** Compares a typed value with a stored one as text. */
export const isSameValue = (a, b) => String(a ?? "") === String(b ?? "");

export function getDefaultSettings(config, method) {
  const entries = config.options.map((option) => [option.name, option.default]);
  return { ...Object.fromEntries(entries), ...config.methods[method]?.defaults };
}

/**
 * Returns `settings` for another method. Options at the old method's default take the new one's,
 * but `iterations` never decreases: an ε that worked with the old count may fail with fewer.
 */
export function applyMethod(config, settings, method) {
  const oldDefaults = getDefaultSettings(config, settings.method);
  const newDefaults = getDefaultSettings(config, method);
  newDefaults.iterations = Math.max(newDefaults.iterations, oldDefaults.iterations);
  const changes = config.options
    .filter(
      ({ name, scope }) => scope === "method" && isSameValue(settings[name], oldDefaults[name]),
    )
    .map(({ name }) => [name, newDefaults[name]]);
  return { ...settings, ...Object.fromEntries(changes), method };
}

/** Returns a link's options, overridden by the settings that the user changed since it opened. */
export function mergeLinkOptions({ options, initialSettings }, settings) {
  const changes = Object.entries(settings)
    .filter(([name, value]) => !isSameValue(value, initialSettings[name]))
    .map(([name, value]) => [name, isBlank(value) ? undefined : value]);
  return { ...options, ...Object.fromEntries(changes) };
}

/** Returns true if the option has an effect with the selected method on `sample`. */
export function isOptionApplicable(config, settings, sample, { name, scope }) {
  if (OPTIONS_REQUIRING_ERASE.includes(name) && !settings.erase) return false;
  if (name === "seed" && config.defences[settings.against?.split(":")[0]]?.isRandom) return true;
  if (scope === "method") return config.methods[settings.method].options.includes(name);
  return scope !== "sample" || Boolean(sample?.options.includes(name));
}

function parseNumberOption({ name, title, range: [min, max], isInteger, fractionHint }, rawValue) {
  const value = Number(rawValue);
  const isInRange = !isBlank(rawValue) && value >= min && value <= max;
  if (isInRange && (!isInteger || Number.isInteger(value))) return value;
  const type = isInteger ? "a whole number" : "a number";
  const expected = `${type} from ${formatNumber(min)} to ${formatNumber(max)}`;
  const actual = isBlank(rawValue) ? "; type one" : `, not ${rawValue}`;
  const hint = fractionHint && value > 0 && value < 1 ? `: ${fractionHint}` : "";
  throw new UserError(`${title} must be ${expected}${actual}${hint}.`, { option: name });
}

/** Returns the applicable options for a run. Throws a UserError for an out-of-range value. */
export function buildRunOptions(config, settings, sample) {
  const options = {};
  for (const option of config.options) {
    if (!isOptionApplicable(config, settings, sample, option)) continue;
    const rawValue = settings[option.name];
    if (isBlank(rawValue) && (option.kind !== "number" || option.default === null)) continue;
    options[option.name] =
      option.kind === "number" ? parseNumberOption(option, rawValue) : rawValue;
  }
  return options;
}

/**
 * Returns the goal options for another sample, without class names that its model lacks. `erase`
 * becomes the sample's recommended class, unless `keepErasedClass` and the model predicts it.
 */
export function adaptGoal(sample, settings, { keepErasedClass }) {
  const keepIfKnown = (name) => (sample.classNames.includes(name) ? name : null);
  const isPredicted = sample.classSummaries.some(([name]) => name === settings.erase);
  const erase = keepErasedClass && isPredicted ? settings.erase : sample.recommendedOptions.erase;
  const into = settings.into === erase ? null : keepIfKnown(settings.into);
  return { erase, into, target: keepIfKnown(settings.target), label: keepIfKnown(settings.label) };
}

/** Applies the sample's recommended method, budget and target, except for `userSetOptions`. */
export function applyRecommendedOptions(config, settings, sample, userSetOptions) {
  const { target, method } = sample.recommendedOptions;
  const targeted = userSetOptions.includes("target") ? settings : { ...settings, target };
  const keepsMethod = userSetOptions.includes("method") && sample.methods.includes(settings.method);
  if (keepsMethod && settings.method !== method) {
    return dropBlackBoxTarget(config, targeted, sample, userSetOptions);
  }
  const recommended = { ...getDefaultSettings(config, method), ...sample.recommendedOptions };
  const changes = config.options
    .filter(({ name, scope }) => scope === "method" && !userSetOptions.includes(name))
    .map(({ name }) => [name, recommended[name]]);
  return { ...targeted, ...Object.fromEntries(changes), method };
}

/** Clears a target that the user did not choose if the method uses no gradients. */
export function dropBlackBoxTarget(config, settings, sample, userSetOptions) {
  const isRecommended =
    !userSetOptions.includes("target") && settings.target === sample?.recommendedOptions.target;
  const isBlackBox = !config.methods[settings.method].usesGradients;
  return isRecommended && isBlackBox ? { ...settings, target: null } : settings;
}

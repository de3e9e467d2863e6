// Smoothing and averaging of curves, each of which is {steps, values}.
const MOST_STEPS_OF_A_MEAN = 1000;

/** An exponential moving average, as TensorBoard's. A NaN or inf stays where it is. */
export function smoothed({ steps, values }, weight) {
  let sum = 0;
  let total = 0;
  const averages = values.map((value) => {
    if (!Number.isFinite(value)) return value;
    sum = weight * sum + value;
    total = weight * total + 1;
    return sum / total;
  });
  return { steps, values: averages };
}

/** The mean, the lowest and the highest, over the steps that all curves span. Null if there are none. */
export function averaged(curves) {
  const first = Math.max(...curves.map(({ steps }) => steps[0]));
  const last = Math.min(...curves.map(({ steps }) => steps.at(-1)));
  const all = Float64Array.from(new Set(curves.flatMap(({ steps }) => [...steps]))).sort();
  const common = all.filter((step) => step >= first && step <= last);
  if (!common.length) return null;
  const stride = Math.ceil(common.length / MOST_STEPS_OF_A_MEAN);
  const steps = common.filter((step, at) => at % stride === 0 || step === last);
  const over = (reduce) => steps.map((step) => reduce(curves.map((curve) => valueAt(curve, step))));
  return {
    steps,
    values: over((values) => values.reduce((sum, value) => sum + value) / values.length),
    lows: over((values) => Math.min(...values)),
    highs: over((values) => Math.max(...values)),
  };
}

/** Returns the index of the last of the sorted `steps` that is no later than `step`, or 0. */
export function indexUpTo(steps, step) {
  let low = 0;
  let high = steps.length - 1;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (steps[middle] <= step) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function nearestIndex(steps, step) {
  const before = indexUpTo(steps, step);
  return steps[before + 1] - step < step - steps[before] ? before + 1 : before;
}

function valueAt({ steps, values }, step) {
  const at = indexUpTo(steps, step);
  if (steps[at] === step || at + 1 === steps.length) return values[at];
  const share = (step - steps[at]) / (steps[at + 1] - steps[at]);
  return values[at] + share * (values[at + 1] - values[at]);
}

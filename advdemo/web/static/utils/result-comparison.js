const MIN_REPORTED_RATIO = 1.1;

/** Returns a warning if two models predicted different amounts of the erased class, else "". */
export function describeBaselineMismatch([first, second]) {
  const { erasedClassName } = first.goal.before;
  if (!erasedClassName || erasedClassName !== second.goal.before.erasedClassName) return "";
  if (first.sample.model === second.sample.model) return "";
  const [smaller, larger] = [first, second].sort((a, b) => a.goal.amount - b.goal.amount);
  const ratio = larger.goal.amount / smaller.goal.amount;
  if (ratio < MIN_REPORTED_RATIO) return "";
  return (
    `Model ${larger.number} saw ${Number(ratio.toFixed(1))} times as much ${erasedClassName} to begin ` +
    `with as model ${smaller.number}, so the shares hidden do not tell which is stronger.`
  );
}

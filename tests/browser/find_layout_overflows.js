// Returns a description of each visible element that is clipped, too narrow or overlapping.
() => {
  const selector = "button, select, input, label, p, small, summary, figcaption, .title, #gallery b, .tick, .key b";
  const visibleElements = [...document.querySelectorAll(`#app :is(${selector})`)].filter(
    (element) => element.checkVisibility({ opacityProperty: true }) && element.offsetHeight,
  );
  const describeElement = (element) => element.id || element.ariaLabel || element.textContent.slice(0, 30);
  const overflows = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
  const measureSelectedText = (select) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.font = getComputedStyle(select).font || `${getComputedStyle(select).fontSize} system-ui`;
    return context.measureText(select.selectedOptions[0]?.text ?? "").width;
  };
  const isScrolledOut = (element) => {
    const scrollContainer = element.closest("#settings, #survival, #lessons");
    return (
      scrollContainer?.offsetHeight &&
      element.getBoundingClientRect().bottom > scrollContainer.getBoundingClientRect().bottom
    );
  };
  const blocks = visibleElements.filter(
    (element) => getComputedStyle(element).display !== "inline" && !isScrolledOut(element),
  );
  for (const element of blocks) {
    const bounds = element.getBoundingClientRect();
    if (bounds.right > innerWidth || element.scrollWidth > element.clientWidth + 1)
      overflows.push(`cut: ${describeElement(element)}`);
    if (element.tagName === "SELECT" && measureSelectedText(element) > bounds.width - 24)
      overflows.push(`cut: ${describeElement(element)}`);
    if (element.type === "range" && bounds.width < 60) overflows.push(`narrow: ${describeElement(element)}`);
    for (const other of blocks.filter((candidate) => !candidate.contains(element) && !element.contains(candidate))) {
      const { left, right, top, bottom } = other.getBoundingClientRect();
      const overlapWidth = Math.min(right, bounds.right) - Math.max(left, bounds.left);
      const overlapHeight = Math.min(bottom, bounds.bottom) - Math.max(top, bounds.top);
      if (overlapWidth > 1 && overlapHeight > 1) overflows.push(`${describeElement(element)} overlaps ${describeElement(other)}`);
    }
  }
  return overflows;
};

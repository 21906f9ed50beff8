// Keeps the end of a growing text in view.

const SLACK_PX = 4; // scroll positions are fractions, and heights are rounded

/**
 * Makes `node` follow its text until the user scrolls up, and again once they are back at the end.
 * Returns a function that starts the following afresh.
 */
export function follow(node) {
  let following = true, lastTop = 0;
  const catchUp = () => {
    if (following) node.scrollTop = node.scrollHeight;
    lastTop = node.scrollTop;
  };
  node.addEventListener("scroll", () => {
    const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < SLACK_PX;
    if (node.clientHeight) following = atEnd || (following && node.scrollTop >= lastTop);
  });
  new MutationObserver(catchUp).observe(node, { childList: true, subtree: true });
  new ResizeObserver(catchUp).observe(node); // a hidden tab cannot scroll, so it catches up when it is shown
  return () => {
    following = true;
    catchUp();
  };
}

"""Longest common substring."""

_MAX_SCAN_CHARS = 500


def compute_lcs_length(a: str, b: str) -> int:
    """Return the length of the longest common substring of `a` and `b`."""
    if len(a) < len(b):
        a, b = b, a
    return _compute_by_scan(a, b) if len(b) <= _MAX_SCAN_CHARS else _compute_by_automaton(a, b)


def _compute_by_scan(long: str, short: str) -> int:
    """Slide a window over `short`, and extend it while it occurs in `long`. Quadratic, with the search in C."""
    start = 0
    for end in range(1, len(short) + 1):
        if short[start:end] not in long:
            start += 1
    return len(short) - start


def _compute_by_automaton(long: str, short: str) -> int:
    """Run `long` through the suffix automaton of `short`, in linear time."""
    transitions: list[dict[str, int]] = [{}]
    suffix_link, max_length, last = [-1], [0], 0
    for character in short:
        state, last = last, len(transitions)
        transitions.append({})
        suffix_link.append(0)
        max_length.append(max_length[state] + 1)
        while state >= 0 and character not in transitions[state]:
            transitions[state][character] = last
            state = suffix_link[state]
        if state < 0:
            continue
        target = suffix_link[last] = transitions[state][character]
        if max_length[target] > max_length[state] + 1:
            clone = len(transitions)
            transitions.append(dict(transitions[target]))
            suffix_link.append(suffix_link[target])
            max_length.append(max_length[state] + 1)
            suffix_link[target] = suffix_link[last] = clone
            while state >= 0 and transitions[state].get(character) == target:
                transitions[state][character] = clone
                state = suffix_link[state]
    best_length = length = state = 0
    for character in long:
        while state and character not in transitions[state]:
            state = suffix_link[state]
            length = max_length[state]
        if character in transitions[state]:
            state, length = transitions[state][character], length + 1
            best_length = max(best_length, length)
    return best_length

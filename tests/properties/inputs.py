"""Input that is nearly right, which gets further into a parser than noise does."""

from hypothesis import strategies as st

ODD_TEXT = [
    "", " ", "\n", "\0", "\x1b[2J", "-", "-1", "0", "00", ".", "1e999", "nan", "inf", "²", "٣",
    "9" * 20, "9" * 5_000, "%", "@", ":", ",", "_", "[", "]", "{", "}", "{x}", "~x", "\\", '"', "é",
    "İ", "\u2028", "\ufeff", "\U0001f600", "a" * 300,
]  # fmt: skip
ODD_NUMBERS = [-1, 0, 1, 2**31, 2**53 + 1, 2**63, 10**30, 10**400, -0.0, 0.5, 1e-320, 1e308]

scalars = st.sampled_from([True, False, *ODD_NUMBERS, *ODD_TEXT]) | st.text(max_size=4)
values = st.one_of(
    scalars,
    st.lists(scalars, max_size=2),
    st.dictionaries(st.sampled_from(["a", "", "é", "\n", "="]), scalars, max_size=2),
    st.sampled_from([[[]], [{}], [["a"]], {"a": {"b": []}}]),
)


@st.composite
def mistyped(draw, good, odd=ODD_TEXT):
    """One of `good`, with a few stretches replaced."""
    text = draw(st.sampled_from(good))
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(odd)) + text[at + draw(st.integers(0, 3)) :]
    return text


def places(document, path=()):
    """The path of every value in it."""
    if path:
        yield path
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from places(document[key], (*path, key))


def replaced(document, path, value):
    if not path:
        return value
    copy = document.copy()
    copy[path[0]] = replaced(document[path[0]], path[1:], value)
    return copy


def assert_clear(error):
    """Short, safe for a terminal, and in our words rather than Python's."""
    text = str(error)
    assert 10 < len(text) < 700 and text.count("\n") <= 1, text[:1_000]
    assert text.replace("\n", "").isprintable(), ascii(text)
    for pythons in ("invalid literal", "could not convert", "object has no", "object is not"):
        assert pythons not in text

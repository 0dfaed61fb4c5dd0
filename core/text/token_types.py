"""One-character token type codes. Names and numbers are matched by regular expressions over a text's codes."""

WORD = "w"
FUNCTION = "f"  # A function word.
NEGATION = "!"
NAME = "N"
LOCATION = "P"
NUMBER = "n"
DAY = "d"  # An integer from 1 to 31, which could be a day of the month.
YEAR = "y"
MONTH = "m"
DATE = "D"  # A complete date in one token.
SCALE = "s"  # "hundred", "thousand", "million" or "billion".
OF = "o"
TO = "t"
DASH = "-"
COMMA = ","
SENTENCE_END = "."
PUNCTUATION = "p"  # Any punctuation that has no other code.

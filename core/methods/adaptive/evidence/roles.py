"""One-character codes for the role of an English token in a statement. `claims` matches patterns over them."""

from consense.core.text import token_types
from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import LanguageResources

FILLER, ENTITY, CUE, ALTERNATIVE = "FECV"
"""The mentions of a statement's parts. `ALTERNATIVE` is a number or date that differs from the filler."""
LEGAL_FORM, POSSESSIVE_NAME, PASSAGE_START = "L", "G", "\n"

# a: determiner or symbol, i: preposition, r: start of a range, b: present verb, v: past verb, W: modal,
# X: "former", u: "until", q, Q, S, z: verbs of leaving, l: their particles, R: resumption, M: relative amount or time,
# A: reference to the entity, w: not a name even if capitalized. Any other word keeps its `token_types` code.
_ROLE_BY_WORD = parse_table("""
    a an the as $ € £ ¥ : who which that been her his their=a, in on for amid last=i, at=o,
    from between=r, by=B, and=&,
    is are has have=b, was were had served worked led ran headed=v, will would shall may might could=W,
    former formerly ex previous previously onetime erstwhile=X, longer down aside=l, until till=u, left=Q,
    resigned resigns retired quit departed=q, stepped steps stood=S,
    ousted fired dismissed replaced succeeded removed=z,
    returned returns rejoined reappointed reinstated again still remains back=R,
    after before since ago earlier later older younger more fewer less than over under another additional extra
    each per half twice double doubled tripled grew rose fell up added adds hired hires cut cuts laid lost
    increased decreased quarter quarterly monthly q1 q2 q3 q4 higher lower=M,
    it its he she they we our company firm group business organization organisation parent subsidiary=A,
    inc corp corporation co ltd llc plc gmbh ag=L, ;=.,
    new current interim acting incoming outgoing veteran longtime chairman president founder chief board bank office
    headquarters university team club today yesterday meanwhile now monday tuesday wednesday thursday friday
    saturday sunday year operations production contact says ask meet dear without %=w
""")


def classify_role(raw_token: str, type_code: str, resources: LanguageResources) -> str:
    """Return the role of `raw_token`, whose `token_types` code is `type_code`, regardless of any statement."""
    lower = raw_token.lower()
    word = lower.removesuffix("'s").removesuffix("’s")
    if role := _ROLE_BY_WORD.get(word):
        return role
    if type_code != token_types.NAME:
        return type_code
    # At the start of a sentence, a participle or an adverb is capitalized too.
    if word.endswith(("ing", "ed", "ly")) or word in resources.load_word_list("demonym"):
        return token_types.WORD
    return type_code if word == lower else POSSESSIVE_NAME

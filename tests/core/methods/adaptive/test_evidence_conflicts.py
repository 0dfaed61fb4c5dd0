"""Which passages support a filler, which discount its vote, and which do neither."""

import pytest
from helpers import make_answer, make_assessment

from consense.core.schema.slots import Slot
from consense.stream import api

ENTITY = "Norvane"
CEO = {"ceo": Slot("single", "person", "{filler} is the CEO of {entity}")}
BASE = {"base": Slot("single", "city", "{entity} is based in {filler}")}
REVENUE = {"revenue": Slot("single", "number")}
STAFF = {"employees": Slot("single", "number")}
FOUNDED = {"founded": Slot("single", "date", "{entity} was founded on {filler}")}


def declare_slot(slot_type=(), name="attribute", values="single", **fields):
    return {name: Slot(values, slot_type, **fields)}


def validate_key(schema, statements, entity=ENTITY, **fields):
    """Return the verdict of one key. Each of `statements` is the filler and the passage of one system."""
    [slot] = schema
    answers = [
        make_answer(filler, f"system{index}", slot=slot, entity=entity, evidence=passage, **fields)
        for index, (filler, passage) in enumerate(statements)
    ]
    [verdict] = api.validate(answers, schema=schema, frozen=True)
    return verdict


def compute_scores(schema, statements, **fields):
    verdict = validate_key(schema, statements, **fields)
    return {result.filler: result.score for result in verdict.fillers + verdict.rejected}


def is_supported(schema, filler, passage):
    """The score of an uncontested answer is lower if its passage lacks the filler."""
    return compute_scores(schema, [(filler, passage)]) == compute_scores(schema, [(filler, None)])


def is_discounted(schema, filler, passage, **fields):
    with_evidence, without_evidence = (
        compute_scores(schema, [(filler, evidence)] * 2, **fields)[filler] for evidence in (passage, None)
    )
    return with_evidence < without_evidence


@pytest.mark.parametrize(
    ("slot_type", "filler", "supporting", "unrelated"),
    [
        ("country", "UK", "It moved to the United Kingdom.", "It moved to the United States."),
        ("country", "United States of America", "A U.S.-based lender.", "Write to us."),
        ("country", "France", "The French lender grew.", "The Swiss lender grew."),
        ("country", "India", "Region: IN", "It is in Asia."),
        ("nationality", "Dutch", "She is from the Netherlands.", "She is from Denmark."),
        ("state", "OR", "It moved to Oregon.", "It moved to Maine."),
        ("state", "California", "It is in Fresno, Calif.", "It is in Reno, Nev."),
        ("city", "Mumbai", "It opened in Bombay.", "It opened in Madras."),
        ("city", "New York City", "It opened in NYC.", "It opened in York."),
        ("city", "Portland, Oregon", "It opened in Portland.", "It opened in Portland, Maine."),
        ((), "Germany", "A German lender.", "A Danish lender."),
        ("person", "Petra Lindqvist", "Lindqvist's plan failed.", "Maria Lindqvist's plan failed."),
        ("person", "Reiss, Robert", "They thanked Bob Reiss.", "They thanked Robert Dahl."),
        ("person", "Dr. Anton K. Reiss", "They thanked A. Reiss.", "They thanked Dr. Dahl."),
        ("organization", "World Health Organization", "She joined the WHO.", "She is the one who left."),
        ("organization", "MIT", "At the Massachusetts Institute of Technology.", "At the Media Institute."),
        ("organization", "Tessoro Corporation", "She joined Tessoro.", "She joined Halden Corporation."),
        ("title", "CFO", "She is chief financial officer.", "She is chief operating officer."),
        ("number", "3400000000", "Sales reached $3.4 billion.", "Sales reached $3.4 million."),
        ("number", "EUR 7,250,000", "Sales reached €7.25m.", "Sales reached $7.25m."),
        ("number", "2500 m", "The runway is 2.5 km long.", "The runway is 2.5 m wide."),
        ("number", "82 kg", "He weighs 180 pounds.", "He weighs 150 pounds."),
        ("number", "3412000000", "Sales reached 3.4 billion.", "Sales reached 3.6 billion."),
        ("number", "4,870", "It has about 5,000 staff.", "It has about 6,000 staff."),
        ("number", "2000000", "It has two million users.", "It has two users."),
        ("number", "0.5", "The ratio is 0,5 now.", "The ratio is 10.5 now."),
        ((), "$3.4B", "Sales were USD 3,400,000,000.", "Sales were USD 3,400."),
        ("date", "2004-08-19", "Listed on the 19th of August, 2004.", "Listed on the 9th of August, 2004."),
        ("date", "2004-08-19", "Cotée le 19 août 2004.", "Cotée le 19 avril 2004."),
        ("date", "19 Aug 2004", "Listed: 2004-08-19T09:30:00Z", "Listed: 2004-08-20T09:30:00Z"),
        ("date", "2004-08-19", "Listed 8/19/04.", "Listed 8/19/05."),
        ((), "August 19, 2004", "Listed on 19.08.2004.", "Listed on 19.09.2004."),
    ],
)
def test_another_spelling_supports_the_filler(slot_type, filler, supporting, unrelated):
    assert is_supported(declare_slot(slot_type), filler, supporting)
    assert not is_supported(declare_slot(slot_type), filler, unrelated)


def test_alias_supports_the_filler():
    passage = "She joined Big Green in May."
    assert is_supported(declare_slot(aliases={"Tessoro": ("Big Green",)}), "Tessoro", passage)
    assert not is_supported(declare_slot(), "Tessoro", passage)


def test_merged_spelling_states_the_fact():
    statements = [("Anton Reiss", "Norvane sells rope.")] * 3 + [
        ("Petra", "Lindqvist is the CEO of Norvane.")
    ]
    assert validate_key(CEO, [*statements, ("Petra", None)]).fillers[0].filler == "Anton Reiss"
    merged = [*statements, ("Petra Lindqvist", None)]
    assert validate_key(CEO, merged).fillers[0].filler == "Petra Lindqvist"


@pytest.mark.parametrize("values", ["single", "list"])
@pytest.mark.parametrize(
    ("slot_type", "name", "filler", "passage", "rival", "rival_passage"),
    [
        ((), "listed", "yes", "Norvane trades in Oslo.", "no", "Norvane is listed and has no debt."),
        ((), "listed", "false", "Norvane is not listed.", "true", "It is true that Norvane grew."),
        ((), "sector", "energy", "Norvane drills for oil.", "retail", "Norvane has retail investors."),
        ("id", "parent", "Q4711", "Norvane belongs to Tessoro.", "Q12", "See Q12."),
        ("number", "age", "52", "She was born in 1974.", "12", "See page 12."),
        ("number", "employees", "500", "It has 200 employees in Oslo and 300 in Riga.", "200", "Room 200."),
        ("number", "employees", "500", "It hired 40 employees.", "40", "Norvane turns 40."),
        ("number", "revenue", "$9m", "Its revenue in 2021 is on page 14.", "$2m", "Norvane paid $2m."),
        ("number", "revenue", "$9m", "Revenue was 12% higher.", "$2m", "Norvane paid $2m."),
        ("number", "length", "1500", "Its length is 0.93 miles.", "93", "Route 93."),
        ("date", "founded", "1998", "It turned 25 in 2023.", "2023", "Norvane turned 25 in 2023."),
        ("date", "founded", "1998-02-17", "It was founded in 1998.", "2001", "Norvane moved in 2001."),
        ("city", "seat", "Vienna", "Norvane sídlí ve Vídni.", "Graz", "Norvane has a shop in Graz."),
        ("text", "cause", "heart attack", "His cardiac muscle failed.", "flu", "He once had flu."),
    ],
)
def test_missing_filler_changes_no_score(values, slot_type, name, filler, passage, rival, rival_passage):
    schema = declare_slot(slot_type, name, values)
    for others in ([(rival, None)], [(rival, rival_passage)], [(None, None)], []):
        statements = [(filler, passage)] * 2 + others
        expected = compute_scores(schema, [(text, None) for text, _ in statements])
        assert compute_scores(schema, statements) == expected


def test_assessments_of_another_slot_do_not_penalize_a_missing_filler():
    answers, assessments = [], []
    for index in range(300):
        is_correct = index % 4 > 0
        passage = "Born in Oslo." if is_correct else "She sings."
        answers.append(make_answer("Oslo", entity=f"p{index}", evidence=passage))
        assessments.append(make_assessment("Oslo", is_correct, entity=f"p{index}"))
    schema = declare_slot(name="listed")
    model = api.train(answers, assessments, schema=schema)

    def compute_score(passage):
        votes = [make_answer("true", system, slot="listed", evidence=passage) for system in "ab"]
        return api.validate(votes, schema=schema, model=model, frozen=True)[0].fillers[0].score

    assert compute_score("It trades in Oslo.") == compute_score(None)


@pytest.mark.parametrize(
    ("majority_passage", "rival_passage", "expected"),
    [
        ("Norvane sells rope.", "Norvane chief executive Lindqvist spoke.", "Petra Lindqvist"),
        ("Norvane sells rope.", "Petra Lindqvist visited Norvane.", "Anton Reiss"),
        ("Norvane sells rope.", "Petra Lindqvist spoke. Norvane has a CEO.", "Anton Reiss"),
        ("Norvane sells rope.", "Petra Lindqvist is the former CEO of Norvane.", "Anton Reiss"),
        ("He became its CEO in May.", "Petra Lindqvist is the CEO of Norvane.", "Anton Reiss"),
        ("Reiss runs Norvane.", "Petra Lindqvist is the CEO of Norvane.", "Anton Reiss"),
    ],
)
def test_only_a_whole_fact_outweighs_unrelated_passages(majority_passage, rival_passage, expected):
    verdict = validate_key(
        CEO, [("Anton Reiss", majority_passage)] * 2 + [("Petra Lindqvist", rival_passage)]
    )
    assert [result.filler for result in verdict.fillers] == [expected]


@pytest.mark.parametrize(
    "passage",
    [
        "Anton Reiss is the former chief executive of Norvane.",
        "Former Norvane CEO Anton Reiss spoke.",
        "Norvane's ex-CEO, Anton Reiss, spoke.",
        "Reiss previously served as CEO.",
        "Anton Reiss was CEO of Norvane until 2019.",
        "Anton Reiss served as Norvane's CEO from 2010 to 2019.",
        "Until March 2019, Anton Reiss was the CEO of Norvane.",
        "Anton Reiss led Norvane until 2019.",
        "Anton Reiss stepped down as CEO of Norvane in May.",
        "Anton Reiss stepped down in 2019.",
        "Norvane CEO Anton Reiss resigned on Monday.",
        "Anton Reiss was replaced by CEO Petra Lindqvist.",
        "Anton Reiss is no longer the CEO of Norvane.",
        "Anton Reiss is not the CEO of Norvane.",
        "Anton Reiss is the CEO of Halden.",
        "Anton Reiss, chief executive of Halden Corp., spoke.",
        "Halden's CEO, Anton Reiss, spoke.",
        "Halden CEO Anton Reiss spoke.",
        "Halden named Anton Reiss chief executive.",
        "Anton Reiss is the CEO of Halden Group.",
        "Anton Reiss was CEO until his resignation.",
        "The CEO of Halden is Anton Reiss.",
    ],
)
def test_past_or_other_office_is_discounted(passage):
    assert is_discounted(CEO, "Anton Reiss", passage)


@pytest.mark.parametrize(
    "passage",
    [
        "Anton Reiss succeeded former CEO Petra Lindqvist.",
        "Anton Reiss became CEO after Petra Lindqvist stepped down.",
        "Anton Reiss, a former pilot, is the CEO of Norvane.",
        "Anton Reiss, the former chief financial officer, leads Norvane.",
        "Anton Reiss, the former CEO of Halden, now leads Norvane.",
        "Anton Reiss stepped down as CFO to become CEO.",
        "Anton Reiss resigned from Halden to lead Norvane.",
        "Former CEO Anton Reiss returned to the post.",
        "Anton Reiss will be CEO of Norvane until 2035.",
        "Anton Reiss is CEO of Norvane until 2035.",
        "Anton Reiss was not CEO until 2019.",
        "Anton Reiss has not resigned.",
        "CEO Anton Reiss fired the auditor.",
        "CEO Anton Reiss stepped onto the stage.",
        "Anton Reiss is not only the CEO but also the owner.",
        "Anton Reiss is its CEO.",
        "Anton Reiss is the CEO of the Company.",
        "The company's CEO, Anton Reiss, visited Halden.",
        "New CEO Anton Reiss spoke.",
        "After the former CEO, Anton Reiss took over.",
        "Anton Reiss, CEO of Norvane until 2035, spoke.",
        "Anton Reiss is CEO in London.",
        "CEO Anton Reiss quit smoking.",
        "Swedish CEO Anton Reiss spoke.",
        "Anton Reiss has been CEO since March.",
        "Anton Reiss is the CEO of NorvaneTech.",
    ],
)
def test_current_office_is_not_discounted(passage):
    assert not is_discounted(CEO, "Anton Reiss", passage)


@pytest.mark.parametrize(
    ("schema", "filler", "passage", "expected"),
    [
        (BASE, "Oslo", "Norvane was formerly based in Oslo.", True),
        (BASE, "Oslo", "Norvane was based in Oslo until 2015.", True),
        (BASE, "Oslo", "Halden is based in Oslo.", True),
        (BASE, "Oslo", "Norvane is not based in Oslo.", True),
        (BASE, "Oslo", "It is based in Oslo.", False),
        (BASE, "Oslo", "Norvane, formerly Halden, is based in Oslo.", False),
        (BASE, "Oslo", "Norvane never left Oslo.", False),
        (declare_slot(name="plea"), "not guilty", "The plea was not guilty.", False),
        (declare_slot(name="employer"), "Halden", "She formerly worked at Halden.", True),
        (declare_slot(name="former_employers"), "Halden", "She formerly worked at Halden.", False),
        (declare_slot(name="previousCeo"), "Reiss", "Former CEO Reiss spoke.", False),
        (declare_slot(name="founder"), "Reiss", "Founder Reiss stepped down in 2019.", False),
        (declare_slot(name="birthplace"), "Yugoslavia", "Her birthplace is the former Yugoslavia.", False),
        (REVENUE, "$9m", "Norvane reported revenue of $4 million in 2021.", True),
        (REVENUE, "9000000", "Its revenue was $4 million.", True),
        (REVENUE, "9", "Its revenue was $9 million.", False),
        (STAFF, "500", "Norvane has 320 employees.", True),
        (STAFF, "500", "The Riga plant has 40 employees.", False),
        (STAFF, "500", "Norvane has more than 320 employees.", False),
        (FOUNDED, "1998-02-17", "Norvane was founded in March 2001.", True),
        (FOUNDED, "1998", "Halden was founded in 1996, and Norvane two years later.", False),
    ],
)
def test_discount_depends_on_the_slot(schema, filler, passage, expected):
    assert is_discounted(schema, filler, passage) == expected


def test_tac_list_includes_the_past():
    schema = {"per:title": Slot("list", "title")}
    assert not is_discounted(schema, "mayor", "Norvane is a former mayor.")
    temporal_schema = {"per:title": Slot("list", "title", temporal=True)}
    assert is_discounted(temporal_schema, "mayor", "Norvane is a former mayor.")


@pytest.mark.parametrize(
    ("entity", "entity_name", "expected"),
    [
        ("Q4711", None, False),
        ("org/norvane", None, False),
        ("NRVN", None, False),
        ("Heavy Lift Norway", None, False),
        ("Q4711", "Norvane Inc.", True),
    ],
)
def test_another_entity_requires_a_name(entity, entity_name, expected):
    passage = "Anton Reiss is the CEO of HLN Inc."
    assert is_discounted(CEO, "Anton Reiss", passage, entity=entity, entity_name=entity_name) == expected


@pytest.mark.parametrize(
    ("slot", "filler", "passage", "rival", "rival_passage"),
    [
        (
            Slot("single", "person", "{filler} is the CEO of {entity}"),
            "Odile Marsh",
            "She took over in May.",
            "Ruben Hale",
            "Ruben Hale is the CEO of Velta.",
        ),
        (
            Slot("single", "number", "{entity} has {filler} employees"),
            "900",
            "Velta has 40 employees in Ghent.",
            "12",
            None,
        ),
        (
            Slot("single", "date", "{entity} was founded in {filler}"),
            "1988",
            "Velta bought Orsk, which was founded in 1950.",
            "1971",
            None,
        ),
    ],
    ids=["pronoun", "part", "relative clause"],
)
def test_compatible_passage_does_not_overturn_a_majority(slot, filler, passage, rival, rival_passage):
    answers = [make_answer(filler, system, slot="s", entity="Velta", evidence=passage) for system in "ab"]
    answers.append(make_answer(rival, "c", slot="s", entity="Velta", evidence=rival_passage))
    assert api.validate(answers, schema={"s": slot})[0].fillers[0].filler == filler

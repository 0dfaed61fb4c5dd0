import msgspec
from hypothesis import given
from hypothesis import strategies as st

from consense.stream.kafka.client.assignor import MemberSubscription, assign_partitions


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.lists(st.sets(st.sampled_from("abcde"), min_size=1)),
)
def test_each_topic_is_balanced_with_fewest_moves(partition_counts, groups):
    partitions = {f"t{number}": range(count) for number, count in enumerate(partition_counts)}
    before = {}
    for generation, members in enumerate(groups):
        subscriptions = {
            member: MemberSubscription(list(partitions), before.get(member, []), generation)
            for member in members
        }
        after = assign_partitions(partitions, subscriptions)
        for topic, indexes in partitions.items():
            old, new = (
                {member: {i for t, i in assignment.get(member, []) if t == topic} for member in members}
                for assignment in (before, after)
            )
            assert sorted(index for owned in new.values() for index in owned) == list(indexes)
            quota, remainder = divmod(len(indexes), len(members))
            assert {len(owned) for owned in new.values()} <= {quota, quota + 1}
            max_retained = sum(min(len(owned), quota) for owned in old.values())
            max_retained += min(remainder, sum(len(owned) > quota for owned in old.values()))
            assert sum(len(old[member] & new[member]) for member in members) == max_retained
        before = after


def test_higher_generation_retains_contested_partition():
    subscriptions = {
        "a": MemberSubscription(["t"], [("t", 1)], 7),
        "b": MemberSubscription(["t"], [("t", 1), ("t", 5)], 3),
    }
    assert assign_partitions({"t": range(2)}, subscriptions) == {"a": [("t", 1)], "b": [("t", 0)]}


def test_topic_is_assigned_only_to_subscribers():
    subscriptions = {"a": MemberSubscription(["t"], [("u", 0)], 1), "b": MemberSubscription(["t", "u"])}
    assert assign_partitions({"t": [0], "u": [0]}, subscriptions) == {"a": [("t", 0)], "b": [("u", 0)]}


def test_subscription_encoding_is_compatible_with_earlier_workers():
    encoded = msgspec.json.encode(MemberSubscription(["t"], [("t", 1)], 7))
    assert encoded == b'{"topics":["t"],"held":[["t",1]],"generation":7}'

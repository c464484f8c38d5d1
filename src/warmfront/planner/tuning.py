"""Every number that the planner's decisions depend on, each with its reason."""

from typing import NamedTuple


class Prior(NamedTuple):
    """What is assumed of a kind of prefix before any has been seen to return."""

    soon: float  # the chance that it is used again within the shortest lifetime
    late: float = 1.0  # scales `Tuning.late_chances`, for one that is not


class Tuning(NamedTuple):
    # ---- Counting returns
    # The ends of the bands of idle time, in shortest lifetimes. The first band is a whole lifetime,
    # so that no entry counts as unread before it has expired. For Claude, 12 is the hour.
    band_ends: tuple[int, ...] = (1, 2, 3, 4, 6, 12, 24, 48)
    # How many prefixes a band's counts stand for. Few, so that traffic which changes is followed.
    remembered_prefixes: int = 40
    # Prefixes seen within this share of a band are counted together, which bounds a table's size.
    cohort_span: float = 0.1
    # A forecast is made anew after this many changes for each prefix that waits in its table's first band.
    # Counts come a whole lifetime late in any case, and this adds a small share of one.
    summary_slack: float = 0.1

    # ---- What is assumed without evidence
    # Most prefixes return within minutes and few of the rest do, which makes the usual markers cheapest.
    usual: Prior = Prior(0.85)
    late_chances: tuple[float, ...] = (0.12, 0.05, 0.03, 0.04, 0.04, 0.03, 0.03)
    # For text past the last marker of a caller or a policy, which had a reason, and for a guessed split.
    doubtful: Prior = Prior(0.12, 0.25)
    # For what a policy file gives the long lifetime: high enough to buy it, and then to be corrected.
    slow: Prior = Prior(0.5, 6.0)
    # How many prefixes an assumption counts for. A wrong stop costs about five times a wrong write.
    prior_weight_soon: float = 1.0
    prior_weight_late: float = 2.0
    # What was learned from other kinds of prefix counts half once this many of a new kind are waiting.
    borrowed_for: int = 8
    # A route teaches its cache's new routes with its first prefixes only, so that none drowns the rest.
    # They are enough to hold a whole conversation's pauses, since each may be a route of its own.
    pooled_prefixes: int = 200
    new_route_prefixes: int = 4  # up to so many, a route cannot have noticed other workers by itself
    highest_chance: float = 0.99  # nothing is certain, and an entry's worth must stay finite

    # ---- Boundaries
    hub_forks: int = 2  # a boundary at which requests have parted this often has a rhythm of its own
    busy_forks: int = 8  # and one with this many marks a kind of call, not a single document
    watched_hubs: int = 4  # no provider takes more markers
    fork_gap_weight: float = 1 / 8  # of the newest gap, in the running mean of a hub's gaps
    shortest_piece: int = 8  # bytes; a shorter piece of a text may well be blank, which is refused
    fewest_lines_to_split: int = 8  # a shorter text gains too little from a guessed split
    closing_lines_decay: float = 0.95  # a long question is remembered for some twenty documents
    # How far back earlier entries are looked for: past a few regenerated or edited turns.
    searched_messages: int = 10
    searched_blocks: int = 8

    # ---- Choosing markers
    # Token counts are estimates, and a marker just under the provider's minimum is ignored at no cost.
    minimum_margin: float = 0.92
    uncalibrated_minimum_margin: float = 0.8
    split_cost: int = 120  # bytes; a split is repeated for a whole conversation, so it must gain some lines
    # An entry that others read this many times in a lifetime will not expire, and needs no ping.
    reads_that_keep_warm: int = 5
    # The chance that a later request parts from this one at a boundary, by its kind or by its forks.
    fallback_chances: tuple[tuple[str, float], ...] = (
        ("declared", 0.6),
        ("system", 0.3),
        ("tools", 0.1),
        ("last turn", 0.1),
        ("block", 0.08),
        ("message", 0.05),
        ("fork", 0.05),
        ("tail", 0.03),
    )
    fallback_chance_per_fork: float = 1 / 6
    highest_fallback_chance: float = 0.7
    clear_lead: float = 0.2  # a boundary this much likelier than the prompt's end is no mere guess
    worth_holding: int = 2_000  # tokens at the input price; a smaller saving is not worth a wait

    # ---- Never dearer than the usual markers
    # The long lifetime is a bet. It is paid from what has been saved, from this share of the bill,
    # and from a stake, in prompts of the largest size seen, that lets the first bet be made.
    lifetime_allowance: float = 0.01
    lifetime_stake: float = 1.0
    missed_share: float = 0.1  # of the prompt; a read that falls further short was a miss, and saved nothing
    # One prompt in this many is written anyway. If workers stop writing, none can see the others' reads.
    sampled_one_in: int = 100
    # A process writes this many prompts to a cache in full, so that workers have time to notice each other.
    requests_before_trust: int = 12
    # After reading another process's entry, this many of a route's requests are written for the others.
    requests_after_peer_read: int = 16
    peers_remembered_seconds: int = 86_400  # one of many workers may get few calls
    peer_read_slack: int = 128  # tokens by which a read may exceed the expected one by rounding
    continuation_seconds: int = 3_600  # a request continued on the server shows that others will be
    retry_seconds: int = 120  # SDKs give up retrying well within this time
    overtaken_seconds: int = 10  # a longer step back in time is the clock's, and not a race of two threads

    # ---- Pings
    ping_lead: int = 15  # seconds ahead of expiry
    ping_too_late: int = 2  # seconds before expiry; a ping that arrives after it pays for a whole write
    ping_overhead: int = 20  # tokens: a placeholder message, and an output token where one is needed
    most_pings: int = 20  # for one pause
    longest_pinged_pause: int = 4 * 3_600
    # Where markers are chosen, pings are priced this much dearer than they are. A run of them can be cut
    # short, and the best of twenty runs under uncertain chances looks better than it is.
    ping_markup: float = 2.0
    # Pings are bets too, with an allowance and a stake of their own.
    ping_allowance: float = 0.005
    ping_stake: float = 0.2
    # Of a miss that pings prevented, this share is credited where a longer lifetime might have done it too.
    ping_credit: float = 0.5


TUNING = Tuning()

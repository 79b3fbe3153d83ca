"""Each of these stories follows a single cluster."""

from floodmark.web.stories import conditions
from floodmark.web.stories.conditions import answered, both, ends_at, has_been_read, has_left_isr
from floodmark.web.stories.story import Lane, Phrase, Story, StoryStep

_HEALTHY = StoryStep(
    "consume A",
    has_been_read,
    "One partition, {replicas} replicas. Broker {leader} leads. All {in_sync} are in sync (the ISR), "
    "and everything below the high watermark is committed.",
    "一个分区，{replicas} 个副本，broker {leader} 是 leader。{in_sync} 个副本都在同步副本集（ISR）中，"
    "高水位以下的记录都已提交。",
)


def _story(title: Phrase, steps: list[StoryStep], moral: Phrase) -> Story:
    return Story(title, [Lane(Phrase("", ""), conditions.opening(), [_HEALTHY, *steps])], moral)


COMMIT = _story(
    Phrase("A record is committed", "一条记录如何提交"),
    [
        StoryStep(
            "produce d",
            ends_at(1, 4),
            "The producer sends “{value}” with acks=all. The leader stores it at offset {last_1}, "
            "above the high watermark. Nobody can read it yet.",
            "生产者以 acks=all 发送“{value}”。leader 把它写在偏移量 {last_1}，位于高水位之上，此时还没人能读到。",
        ),
        StoryStep(
            "",
            ends_at(2, 4),
            "Broker 2 copies it. A majority is not enough: the leader waits for the whole ISR.",
            "broker 2 复制了它。多数副本还不够：leader 要等整个 ISR。",
        ),
        StoryStep(
            "",
            both(ends_at(3, 4), answered),
            "Broker 3 has it too. The high watermark rises to {hw}, and the producer gets its "
            "answer after {write_ms} ms.",
            "broker 3 也有了。高水位升到 {hw}，生产者在 {write_ms} 毫秒后收到确认。",
        ),
        StoryStep(
            "", has_been_read, "Only now does the consumer read it.", "直到这时，消费者才读到它。"
        ),
    ],
    Phrase(
        "A record is read only once every in-sync replica has it. So any of them can take over, and "
        "no reader notices.",
        "只有所有同步副本都拿到的记录才能被读取。因此其中任何一个都能接任，读者不会察觉。",
    ),
)

FAILOVER = _story(
    Phrase("The leader dies", "leader 宕机"),
    [
        StoryStep(
            "crash 1",
            conditions.has_new_leader,
            "Broker 1 is killed. Its peers find its port closed, and after {took_ms} ms broker "
            "{leader} leads, in epoch {epoch}.",
            "broker 1 被杀死。其他 broker 发现它的端口已关闭，{took_ms} 毫秒后 broker {leader} 成为 leader，纪元为 {epoch}。",
        ),
        StoryStep(
            "produce d,e",
            has_been_read,
            "It was in sync, so it has every committed record. Writes go on, stamped with the new "
            "epoch.",
            "它原本就在 ISR 中，拥有全部已提交的记录。写入继续，并带上新的纪元。",
        ),
        StoryStep(
            "start 1",
            conditions.all_caught_up,
            "Broker 1 returns as a follower, copies what it missed, and rejoins the ISR.",
            "broker 1 以 follower 身份回来，补齐缺少的记录，重新加入 ISR。",
        ),
    ],
    Phrase(
        "An in-sync replica took over, and all {hw} records are on all {replicas} brokers.",
        "一个同步副本接任了 leader，全部 {hw} 条记录都在 {replicas} 个 broker 上。",
    ),
)

SLOW_FOLLOWER = _story(
    Phrase("A slow follower", "一个慢的 follower"),
    [
        StoryStep(
            "produce d",
            has_been_read,
            "While all are healthy, a write takes {write_ms} ms.",
            "一切正常时，一次写入耗时 {write_ms} 毫秒。",
        ),
        StoryStep(
            "delay 1,2 3 1500ms; produce e",
            has_been_read,
            "Broker 3 turns slow. It is still in the ISR, so everyone waits for it: {write_ms} ms.",
            "broker 3 变慢了。它仍在 ISR 中，所以大家都得等它：{write_ms} 毫秒。",
        ),
        StoryStep(
            "delay 1,2 3 90s; produce f",
            both(has_left_isr(3), has_been_read),
            "It stops keeping up, and its lag timer runs down. {lag_s} s after it last caught up it "
            "leaves the ISR, and the waiting write commits.",
            "它彻底跟不上了，滞后计时器开始倒数。距上次追上 {lag_s} 秒后，它被移出 ISR，等待中的写入随即提交。",
        ),
        StoryStep(
            "produce g",
            has_been_read,
            "Outside the ISR it slows no one: {write_ms} ms.",
            "在 ISR 之外，它不再拖慢任何人：{write_ms} 毫秒。",
        ),
        StoryStep(
            "heal",
            conditions.all_caught_up,
            "It recovers, catches up, and is let back in.",
            "它恢复正常，追上进度，重新回到 ISR。",
        ),
    ],
    Phrase(
        "acks=all is as slow as the slowest in-sync replica. The ISR limits that to about {lag_s} s, "
        "at the price of one copy fewer.",
        "acks=all 的速度取决于最慢的同步副本。ISR 把这种拖累限制在约 {lag_s} 秒内，代价是少一份副本。",
    ),
)

SESSION_EXPIRY = _story(
    Phrase("A silent broker", "沉默的 broker"),
    [
        StoryStep(
            "pause 1",
            conditions.has_new_leader,
            "The leader freezes. The others cannot tell whether it is dead, so its {session_s} s session "
            "must run out. After {took_s} s, broker {leader} leads.",
            "leader 卡住了。其他 broker 无法判断它是否已死，只能等它 {session_s} 秒的会话过期。{took_s} 秒后，"
            "broker {leader} 成为 leader。",
        ),
        StoryStep(
            "produce d",
            has_been_read,
            "Writes go on without it, in epoch {epoch}.",
            "写入在纪元 {epoch} 中继续，不再等它。",
        ),
        StoryStep(
            "resume 1",
            conditions.all_caught_up,
            "Broker 1 wakes, finds a newer epoch, and follows. It could have committed nothing "
            "alone.",
            "broker 1 醒来，发现已有更新的纪元，于是成为 follower。仅凭它自己无法提交任何记录。",
        ),
    ],
    Phrase(
        "Silence costs one session, about {session_s} s, of availability. It never costs a committed "
        "record.",
        "沉默的代价是约一个会话（{session_s} 秒）的不可用，但绝不会丢失已提交的记录。",
    ),
)

MIN_INSYNC = _story(
    Phrase("min.insync.replicas", "min.insync.replicas"),
    [
        StoryStep(
            "crash 3; produce d",
            has_been_read,
            "One replica dies. {in_sync} are in sync and the minimum is {min_isr}, so “{value}” "
            "commits.",
            "一个副本宕机。还有 {in_sync} 个同步副本，下限是 {min_isr}，所以“{value}”照常提交。",
        ),
        StoryStep(
            "crash 2",
            has_left_isr(2),
            "A second one dies. The leader is alone in the ISR.",
            "第二个副本也宕机了。ISR 中只剩下 leader。",
        ),
        StoryStep(
            "produce e",
            answered,
            "“{value}” would have a single copy, so it is refused: {result}.",
            "“{value}”将只有一份副本，因此被拒绝：{result}。",
        ),
        StoryStep(
            "start 2",
            conditions.is_in_sync(2),
            "Broker 2 returns and catches up.",
            "broker 2 回来并追上了进度。",
        ),
        StoryStep(
            "produce e",
            has_been_read,
            "The producer tries again, and “{value}” commits at offset {result}.",
            "生产者重试，“{value}”在偏移量 {result} 提交。",
        ),
    ],
    Phrase(
        "With {replicas} replicas and a minimum of {min_isr}, one may be down. With two down, writes "
        "stop, so that nothing acknowledged rests on a single disk.",
        "{replicas} 个副本、下限为 {min_isr} 时，可以容忍一个宕机。两个宕机则停止写入，"
        "以免已确认的记录只存在于一块磁盘上。",
    ),
)

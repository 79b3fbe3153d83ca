"""Each of these stories plays one failure under two different settings, side by side."""

from floodmark.web.stories import conditions
from floodmark.web.stories.conditions import answered, both, ends_at, has_been_read, has_left_isr
from floodmark.web.stories.story import Lane, Phrase, Story, StoryStep

_CUT_OFF = StoryStep(
    "consume A; advance 200ms; cut 1 2,3",
    conditions.at_once,
    "The network between the leader and its followers has just failed.",
    "leader 与 follower 之间的网络刚刚中断。",
)
_REPLACED = StoryStep(
    "crash 1",
    conditions.has_new_leader,
    "Broker 1 dies. Broker {leader} takes over, and has never seen “{value}”.",
    "broker 1 宕机。broker {leader} 接任，它从未见过“{value}”。",
)
_HEAL = "heal; start 1"

ACKS_1 = Story(
    Phrase("An acknowledged record is lost", "已确认的记录丢失了"),
    [
        Lane(
            Phrase("acks=1", "acks=1"),
            conditions.opening(acks="1"),
            [
                _CUT_OFF,
                StoryStep(
                    "produce x acks=1",
                    both(ends_at(1, 4), answered),
                    "The leader stores “{value}” and acknowledges it at once.",
                    "leader 写入“{value}”并立即确认。",
                ),
                _REPLACED,
                StoryStep(
                    "produce y acks=1",
                    both(ends_at(3, 4), has_been_read, lambda r: r.frame.high_watermark == 4),
                    "The producer was told that all is well, and moves on. “{value}” takes offset "
                    "{result}.",
                    "生产者已得到成功确认，于是继续发送。“{value}”占用了偏移量 {result}。",
                ),
                StoryStep(
                    _HEAL,
                    conditions.has_reported_a_loss,
                    "Broker 1 returns and must cut its fork. “x” was acknowledged, and is gone.",
                    "broker 1 回来后必须截掉分叉。“x”已被确认，却消失了。",
                ),
            ],
        ),
        Lane(
            Phrase("acks=all", "acks=all"),
            conditions.opening(),
            [
                _CUT_OFF,
                StoryStep(
                    "produce x",
                    ends_at(1, 4),
                    "The leader stores “{value}”, and keeps the producer waiting.",
                    "leader 写入“{value}”，但让生产者继续等待。",
                ),
                _REPLACED,
                StoryStep(
                    "produce x",
                    has_been_read,
                    "The producer got no answer, so it sends “{value}” again. It commits at offset "
                    "{result}.",
                    "生产者没有收到确认，于是重发“{value}”，它在偏移量 {result} 提交。",
                ),
                StoryStep(
                    _HEAL,
                    conditions.has_reported_a_loss,
                    "Broker 1 cuts its old copy too. “{value}” is safe on all {replicas} brokers.",
                    "broker 1 同样截掉旧的那份。“{value}”安全地保存在 {replicas} 个 broker 上。",
                ),
            ],
        ),
    ],
    Phrase(
        "acks=1 means only that the leader has it. With acks=all the answer comes later, and is a "
        "promise.",
        "acks=1 只表示 leader 收到了。acks=all 的确认来得晚一些，但它是一个承诺。",
    ),
)


def _records(prefix: str, first: int, end: int) -> str:
    return ",".join(f"{prefix}-{offset}" for offset in range(first, end))


_WRITE_NEW = f"produce {_records('new', 351, 451)}"
_UNTIL_THE_CHOICE = [
    StoryStep(
        "consume A watch=351; crash 3",
        both(has_left_isr(3), has_been_read),
        "Broker 3 goes down. Its log stops at offset {last_3}.",
        "broker 3 宕机，它的日志停在偏移量 {last_3}。",
    ),
    StoryStep(
        f"produce {_records('old', 351, 901)}",
        has_been_read,
        "The others go on. Consumer A reads to offset {last_read_A}.",
        "其余副本继续工作。消费者 A 读到了偏移量 {last_read_A}。",
    ),
    StoryStep(
        "crash 1,2; start 3",
        lambda recorder: not recorder.frame.column(3).is_fenced,
        "Every in-sync replica dies. The only one back is broker 3, which stopped at {last_3}.",
        "所有同步副本都宕机了。只有 broker 3 回来了，而它停在 {last_3}。",
    ),
]


def _opening(unclean: str) -> str:
    settings = f"min.insync.replicas=1 unclean.leader.election.enable={unclean}"
    return conditions.opening(settings, _records("old", 0, 351))


UNCLEAN_ELECTION = Story(
    Phrase("Wait, or lose records?", "等待，还是丢失记录？"),
    [
        Lane(
            Phrase("Unclean election off", "关闭 unclean 选举"),
            _opening("false"),
            [
                *_UNTIL_THE_CHOICE,
                StoryStep(
                    "",
                    conditions.is_offline,
                    "Broker 3 lacks committed records, so it may not lead. The partition waits.",
                    "broker 3 缺少已提交的记录，不能成为 leader。分区只能等待。",
                ),
                StoryStep(
                    _WRITE_NEW,
                    answered,
                    "Nothing can be written or read.",
                    "此时既不能写，也不能读。",
                ),
                StoryStep(
                    "start 1,2",
                    conditions.all_caught_up,
                    "Brokers 1 and 2 return. Broker {leader} leads, and broker 3 catches up to "
                    "{last_3}.",
                    "broker 1 和 2 回来了。broker {leader} 成为 leader，broker 3 追到 {last_3}。",
                ),
                StoryStep(
                    "consume B watch=351",
                    has_been_read,
                    "At offset {watched}, a new consumer sees what the first saw: “{read_B}”.",
                    "在偏移量 {watched}，新的消费者读到的与之前相同：“{read_B}”。",
                ),
            ],
        ),
        Lane(
            Phrase("Unclean election on", "开启 unclean 选举"),
            _opening("true"),
            [
                *_UNTIL_THE_CHOICE,
                StoryStep(
                    "",
                    lambda recorder: recorder.frame.leader == 3,
                    "Broker {leader} leads anyway. The high watermark falls back to {hw}.",
                    "broker {leader} 照样成为 leader。高水位退回到 {hw}。",
                ),
                StoryStep(
                    _WRITE_NEW,
                    answered,
                    "Writes go on at offset {result}, which has been used before.",
                    "写入从偏移量 {result} 继续，而这个偏移量已经用过了。",
                ),
                StoryStep(
                    "start 1,2",
                    conditions.has_reported_a_loss,
                    "Brokers 1 and 2 return, and cut {lost} committed records: {lost_from} to "
                    "{lost_to}.",
                    "broker 1 和 2 回来后，截掉了 {lost} 条已提交的记录：{lost_from} 到 {lost_to}。",
                ),
                StoryStep(
                    "consume B watch=351",
                    has_been_read,
                    "At offset {watched}, A read “{read_A}”, and B now reads “{read_B}”.",
                    "同是偏移量 {watched}：A 读到“{read_A}”，B 却读到“{read_B}”。",
                ),
            ],
        ),
    ],
    Phrase(
        "Either the partition waits and stays whole, or it goes on and loses {lost} records that were "
        "already read. Floodmark waits by default. If you choose otherwise, `floodmark losses` keeps "
        "all {lost} for replay.",
        "要么分区等待并保持完整，要么继续服务并丢失 {lost} 条已被读过的记录。Floodmark 默认选择等待；"
        "如果你另作选择，`floodmark losses` 会保留这 {lost} 条记录以便重放。",
    ),
)

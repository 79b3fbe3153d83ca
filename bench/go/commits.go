// In this load, the one member of each group commits every partition, and waits for each commit.

package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type member struct {
	client    *kgo.Client
	group     string
	committed int64
}

type commits []*member

func newCommits() commits {
	l := make(commits, *groups)
	together(*groups, func(number int) {
		group, assigned := fmt.Sprintf("%s-%d", *topic, number), make(chan struct{})
		signal := sync.OnceFunc(func() { close(assigned) })
		client := connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(*topic), kgo.DisableAutoCommit(),
			kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, got map[string][]int32) {
				if len(got[*topic]) > 0 {
					signal()
				}
			}))
		client.PauseFetchTopics(*topic)
		<-assigned
		l[number] = &member{client: client, group: group}
		l[number].commit()
	})
	return l
}

func (m *member) commit() {
	m.committed++
	offsets := make(map[int32]kgo.EpochOffset, *partitions)
	for partition := range *partitions {
		offsets[int32(partition)] = kgo.EpochOffset{Epoch: -1, Offset: m.committed}
	}
	m.client.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{*topic: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, err error) {
			for _, partition := range must(reply, err).Topics[0].Partitions {
				check(kerr.ErrorForCode(partition.ErrorCode))
			}
		})
}

func (l commits) run(duration time.Duration) (int, []time.Duration) {
	var operations atomic.Int64
	until := time.Now().Add(duration)
	together(len(l), func(number int) {
		for time.Now().Before(until) {
			l[number].commit()
			operations.Add(1)
		}
	})
	return int(operations.Load()), nil
}

func (l commits) finish() {
	together(len(l), func(number int) {
		m, request, matching := l[number], kmsg.NewPtrOffsetFetchRequest(), 0
		request.Group = m.group
		for _, each := range must(request.RequestWith(ctx, m.client)).Topics {
			for _, partition := range each.Partitions {
				if each.Topic == *topic && partition.Offset == m.committed {
					matching++
				}
			}
		}
		if matching != *partitions {
			log.Fatalf("Group %s has its last commit for only %d partitions.", m.group, matching)
		}
		m.client.Close()
	})
}

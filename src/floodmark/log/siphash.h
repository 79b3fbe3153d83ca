/* SipHash-2-4 with a result of 128 bits. Nobody who lacks the key can choose inputs that collide. */
#include <stddef.h>
#include <stdint.h>

#define SIPHASH_KEY_BYTES 16

typedef struct {
    uint64_t low, high;
} Digest;

static inline uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static inline uint64_t little_endian(const uint8_t *b) {
    return (uint64_t)b[0] | (uint64_t)b[1] << 8 | (uint64_t)b[2] << 16 | (uint64_t)b[3] << 24
           | (uint64_t)b[4] << 32 | (uint64_t)b[5] << 40 | (uint64_t)b[6] << 48
           | (uint64_t)b[7] << 56;
}

static inline void sip_rounds(uint64_t v[4], int count) {
    for (; count > 0; count--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static inline void sip_absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
}

static inline uint64_t sip_squeeze(uint64_t v[4]) {
    sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static inline Digest siphash(const uint8_t *key, const uint8_t *data, size_t length) {
    uint64_t k0 = little_endian(key), k1 = little_endian(key + 8);
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d ^ 0xee,
                     k0 ^ 0x6c7967656e657261, k1 ^ 0x7465646279746573};
    size_t whole = length - length % 8;
    for (size_t at = 0; at < whole; at += 8) sip_absorb(v, little_endian(data + at));
    uint64_t last = (uint64_t)length << 56;
    for (size_t at = whole; at < length; at++) last |= (uint64_t)data[at] << 8 * (at - whole);
    sip_absorb(v, last);

    Digest digest;
    v[2] ^= 0xee;
    digest.low = sip_squeeze(v);
    v[1] ^= 0xdd;
    digest.high = sip_squeeze(v);
    return digest;
}

import { TokenBucket } from 'limiter';

/** The library's buckets start empty, which would delay the first calls. */
export function fullBucket(size: number, perSecond: number): TokenBucket {
  const bucket = new TokenBucket({ bucketSize: size, tokensPerInterval: perSecond, interval: 'second' });
  bucket.content = size;
  return bucket;
}

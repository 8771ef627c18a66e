// The workflows' payload converter, which the build puts into their bundle.
import { defaultPayloadConverter, type PayloadConverter } from '@temporalio/common';

const KNOWN_ENCODINGS = ['binary/null', 'binary/plain', 'json/plain'];

/**
 * A hook's workflow may return or fail with a protobuf, or with what a codec has encrypted. Mortise reads neither, and the
 * default converter would fail every task of the parent.
 */
export const payloadConverter: PayloadConverter = {
  toPayload: (value) => defaultPayloadConverter.toPayload(value),
  fromPayload(payload) {
    const encoding = String.fromCharCode(...(payload.metadata?.encoding ?? []));
    return KNOWN_ENCODINGS.includes(encoding)
      ? defaultPayloadConverter.fromPayload(payload)
      : (undefined as never);
  },
};

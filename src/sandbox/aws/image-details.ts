import type { Layer } from './call.js';
import { editReply, itemsOf } from './xml-lists.js';

interface Details {
  architecture?: string;
  creationDate?: string;
  deprecationTime?: string;
}

/** moto knows neither deprecation nor a registered image's architecture. */
export class ImageDetails {
  private readonly details = new Map<string, Details>();

  /** Values go into replies as they are, so a test can give a date that makes no sense. */
  set(imageId: string, details: Details): void {
    this.details.set(imageId, { ...this.details.get(imageId), ...details });
  }

  readonly layer: Layer = async (call, next) => {
    const { action, params } = call;
    switch (action) {
      case 'ec2:RegisterImage':
        return editReply(await next(call), ({ imageId }) =>
          this.set(String(imageId), { architecture: params.get('Architecture') ?? 'x86_64' }),
        );
      case 'ec2:EnableImageDeprecation':
      case 'ec2:DisableImageDeprecation':
        this.set(params.get('ImageId') ?? '', { deprecationTime: params.get('DeprecateAt') ?? undefined });
        return { status: 200, body: '<Response><return>true</return></Response>' };
      case 'ec2:DescribeImages':
        return editReply(await next(call), (body) => {
          const images = itemsOf(body, 'imagesSet').map((image) => ({
            ...image,
            ...this.details.get(String(image.imageId)),
          }));
          // AWS spares an image's owner this. Here every caller is treated as a stranger.
          const isHidden = ({ deprecationTime = '' }: Details): boolean =>
            params.get('IncludeDeprecated') !== 'true' && Date.parse(deprecationTime) <= Date.now();
          body.imagesSet = { item: images.filter((image) => !isHidden(image)) };
        });
      default:
        return next(call);
    }
  };
}

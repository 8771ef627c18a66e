FROM node:26-slim AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY src src
COPY sandbox sandbox
RUN npm run build
# All but Temporal's packages are now in dist, so the image keeps only those and what they depend on.
RUN npm pkg set --json "dependencies=$(node scripts/externals.js)" && npm prune --omit=dev --ignore-scripts
# Temporal ships its native code for five platforms, and an image runs on one.
RUN find node_modules/@temporalio/core-bridge/releases -mindepth 1 -maxdepth 1 ! -name "$(uname -m)-unknown-linux-gnu" -exec rm -r {} +

FROM node:26-slim AS base
# Temporal's native client trusts only the system's certificates, and the slim image has none.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
# `mortise run` starts this if it is given no Temporal, and so downloads nothing.
COPY --from=temporalio/temporal:1.7.0 /usr/local/bin/temporal /usr/local/bin/temporal
RUN ln -s /app/dist/cli/main.js /usr/local/bin/mortise
ENV NODE_ENV=production MORTISE_TEMPORAL_COMMAND=/usr/local/bin/temporal
EXPOSE 8080 8081
ENTRYPOINT ["mortise"]
CMD ["--help"]

# For a kubeconfig that runs `aws eks get-token`. In a cluster the service account serves instead.
FROM base AS with-aws-cli
RUN apt-get update && apt-get install -y --no-install-recommends awscli && rm -rf /var/lib/apt/lists/*
USER 1000:1000

FROM base
USER 1000:1000

"""Convolutions, normalisation and embeddings."""

from __future__ import annotations

from tfckpt._ops.description import describe

describe("Conv2D", weights={1: "HWIO"})
describe("Conv3D", weights={1: "DHWIO"})
describe("DepthwiseConv2dNative", weights={1: "HWIM"})
describe("Conv2DBackpropInput", weights={1: "HWOI"})
describe("Conv3DBackpropInput Conv3DBackpropInputV2", weights={1: "DHWOI"})
describe("BiasAdd BiasAddV1", weights={1: "O"})
describe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", weights={1: "O", 2: "O", 3: "O", 4: "O"})
describe("Gather GatherV2 ResourceGather", weights={0: "VO"})

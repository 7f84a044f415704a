"""Control flow, and the ops that only hand a value on."""

from __future__ import annotations

from tfckpt._ops.description import Trait, describe

describe("Identity IdentityN RefIdentity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy", Trait.PASSES)
describe("EnsureShape DebugIdentity DebugIdentityV2 DebugGradientIdentity DebugGradientRefIdentity", Trait.PASSES)
describe("CheckNumerics CheckNumericsV2 Print", Trait.PASSES | Trait.CHECKS)
describe("Assert PrintV2", Trait.CHECKS)
describe("Switch RefSwitch Enter RefEnter Exit RefExit NextIteration RefNextIteration", Trait.ROUTES)

"""JAX with Orbax's CheckpointManager. Saves steps 1 to 3 and keeps FOLDER/{2,3}."""

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

import launch


def initial_state(scale):
    random = np.random.default_rng(0)
    kernel = random.normal(size=(11 * scale, 27 * scale))
    params = {"kernel": jnp.float32(kernel), "bias": jnp.zeros(27 * scale, jnp.bfloat16)}
    return {"params": params, "step": jnp.int32(0)}


def train_step(state):
    def loss(params):
        return jnp.square(params["kernel"].sum(0) + params["bias"] - 1).mean()

    gradients = jax.grad(loss)(state["params"])
    params = jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, state["params"], gradients)
    return {"params": params, "step": state["step"] + 1}


def manager_of(folder):
    return ocp.CheckpointManager(
        folder.resolve(), options=ocp.CheckpointManagerOptions(max_to_keep=2)
    )


def save_raw(folder):
    """The recipe of docs/frameworks.md, with many arrays of one shape."""
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, use_ocdbt=False)
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add(None, ocp.args.PyTreeSave, handler)
    registry.add(None, ocp.args.PyTreeRestore, handler)
    layers = np.random.default_rng(0).normal(size=(150, 128, 128)).astype(np.float32)
    with ocp.CheckpointManager(folder.resolve(), handler_registry=registry) as manager:
        for step in (1, 2, 3):
            layers[:, ::9] *= 1.01
            state = {f"layer{n}": jnp.array(values) for n, values in enumerate(layers)}
            manager.save(step, args=ocp.args.PyTreeSave(state))
            manager.wait_until_finished()


def main():
    parser = launch.parser(__doc__)
    parser.add_argument("--raw", action="store_true", help="save without compression")
    options = parser.parse_args()
    if options.raw:
        save_raw(options.folders[0])
        return
    states = [initial_state(options.scale)]
    for _ in range(3):
        states.append(train_step(states[-1]))
    for folder in options.folders:
        with manager_of(folder) as manager:
            if options.action == "save":
                for step in (1, 2, 3):
                    manager.save(step, args=ocp.args.StandardSave(states[step]))
                continue
            assert manager.all_steps() == [2, 3]
            for step in (2, 3):
                loaded = manager.restore(step, args=ocp.args.StandardRestore(states[0]))
                pairs = zip(jax.tree.leaves(loaded), jax.tree.leaves(states[step]), strict=True)
                assert all(actual.tobytes() == saved.tobytes() for actual, saved in pairs)


if __name__ == "__main__":
    main()

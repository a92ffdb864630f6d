"""A weak or failing OpenGL device, under moderngl. As in OpenGL, most failures raise nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ...core.profile import INJECTIONS, Profile
from .emulator import PatchingEmulator

Real = Callable[..., Any]

_CONTEXT_LOST = "GL_UNKNOWN_ERROR"  # moderngl has no name for GL_CONTEXT_LOST
_UNLINKABLE = "#version 330 core\nvoid absent();\nvoid main() { absent(); }"


@dataclass
class _State:
    error: str | None = None
    lost: bool = False


class GlEmulator(PatchingEmulator):
    PARTS = ("max_texture_size", "half_float", "memory_mb", *INJECTIONS)

    def __init__(self, profile: Profile, moderngl: Any) -> None:
        super().__init__(profile)
        self._error = moderngl.Error
        self._states: WeakKeyDictionary[Any, _State] = WeakKeyDictionary()
        self._storage: dict[int, tuple[Any, int]] = {}  # by id; a texture absent here has none
        context, texture, target = moderngl.Context, moderngl.Texture, moderngl.Framebuffer
        self._wrap_property(context, "info", self._info)
        self._wrap_property(context, "error", self._next_error)
        self._wrap(context, "texture", self._texture)
        self._wrap(context, "framebuffer", self._framebuffer)
        self._wrap(context, "program", self._program)
        self._wrap(context, "release", self._release_context)
        self._wrap(texture, "release", self._release)
        self._wrap(moderngl.VertexArray, "render", self._launch)
        self._wrap(moderngl.ComputeShader, "run", self._launch)
        self._wrap(target, "use", self._unless_lost)
        for owner in (texture, target, moderngl.Buffer):
            self._wrap(owner, "read", self._read)
            self._wrap(owner, "read_into", self._unless_lost)

    def _state(self, context: Any) -> _State:
        self.used = True
        return self._states.setdefault(context, _State())

    def _is_lost(self, context: Any) -> bool:
        """Say whether a context is lost, and if so set its error flag, as in KHR_robustness."""
        if (state := self._state(context)).lost:
            state.error = _CONTEXT_LOST
        return state.lost

    def _info(self, context: Any, info: dict[str, Any]) -> dict[str, Any]:
        self.used = True
        size = info["GL_MAX_TEXTURE_SIZE"]
        return info | {"GL_MAX_TEXTURE_SIZE": min(size, self.profile.max_texture_size or size)}

    def _next_error(self, context: Any, real: str) -> str:
        state = self._state(context)
        error, state.error = state.error, None
        return error or real

    def _texture(
        self,
        real: Real,
        context: Any,
        size: Sequence[int],
        components: int,
        data: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        texture = real(context, size, components, data, *args, **kwargs)
        needed = size[0] * size[1] * components * int(texture.dtype[-1])
        too_large = max(size) > (self.profile.max_texture_size or max(size))
        if self._strikes("fail_allocation", too_large or self._lacks_room(needed)):
            self._state(context).error = "GL_INVALID_VALUE" if too_large else "GL_OUT_OF_MEMORY"
            texture.write(bytes(needed))  # a texture with no storage samples as zero
        elif not self._is_lost(context):
            self._storage[id(texture)] = (texture, needed)
            self._live_bytes += needed
        return texture

    def _release(self, real: Real, texture: Any) -> None:
        self._live_bytes -= self._storage.pop(id(texture), (None, 0))[1]
        real(texture)

    def _release_context(self, real: Real, context: Any) -> None:
        for key, (texture, size) in list(self._storage.items()):
            if texture.ctx is context:
                del self._storage[key]
                self._live_bytes -= size
        real(context)

    def _framebuffer(self, real: Real, context: Any, *args: Any, **kwargs: Any) -> Any:
        target = real(context, *args, **kwargs)
        textures = [x for x in target.color_attachments if hasattr(x, "filter")]
        float32 = self.profile.half_float and any(x.dtype == "f4" for x in textures)
        if float32 or any(id(x) not in self._storage for x in textures):
            target.release()
            self._struck += bool(float32)
            cause = "UNSUPPORTED" if float32 else "INCOMPLETE_ATTACHMENT"
            raise self._error(f"the framebuffer is not complete ({cause})")
        return target

    def _program(self, real: Real, context: Any, *args: Any, **kwargs: Any) -> Any:
        if self._strikes("fail_link") or self._is_lost(context):
            return real(context, vertex_shader=_UNLINKABLE)  # the real linker's error
        return real(context, *args, **kwargs)

    def _launch(self, real: Real, this: Any, *args: Any, **kwargs: Any) -> None:
        if self._strikes("lose_context"):
            self._state(this.ctx).lost = True
        self._unless_lost(real, this, *args, **kwargs)

    def _unless_lost(self, real: Real, this: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_lost(this.ctx):
            real(this, *args, **kwargs)

    def _read(self, real: Real, this: Any, *args: Any, **kwargs: Any) -> bytes:
        data: bytes = real(this, *args, **kwargs)
        return bytes(len(data)) if self._is_lost(this.ctx) else data

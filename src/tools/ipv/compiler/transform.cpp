// Transforms the marked loops of a program: first makes each resumable, then simplifies it until
// its kernels can be described, and sends their accesses to the right versions.
#include "analyses.h"
#include "effects.h"

#include <llvm-c/BitWriter.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>

using namespace llvm;

namespace ipv
{
namespace
{

// Each one that is described to the runtime takes Clang some milliseconds to optimize.
constexpr size_t MAX_ACCESSES = 150;

std::vector<CallInst *> findMarkers(Module &module)
{
    std::vector<CallInst *> markers;
    for (Function &function : module)
        for (Instruction &instruction : instructions(function))
            if (calleeName(instruction) == MARKER)
                markers.push_back(cast<CallInst>(&instruction));
    return markers;
}

std::unique_ptr<Module> link(const std::vector<Unit> &units, LLVMContext &context)
{
    std::unique_ptr<Module> linked;
    for (const Unit &unit : units) {
        auto module = parseBitcodeFile(MemoryBufferRef(unit.bitcode, ""), context);
        if (!module)
            throw Error{"mpipmem-ipv", toString(module.takeError())};
        for (CallInst *marker : findMarkers(**module))
            marker->addFnAttr(
                Attribute::get(context, SOURCE_HASH, std::to_string(unit.sourceHash)));
        if (!linked)
            linked = std::move(*module);
        else if (Linker::linkModules(*linked, std::move(*module)))
            throw Error{"mpipmem-ipv", "the sources cannot be linked together"};
    }
    canonicalize(*linked);
    exposeRegions(*linked);
    return linked;
}

// Loops of one function are told apart by their order.
std::vector<MainLoop> findLoops(Module &module)
{
    std::vector<MainLoop> loops;
    StringMap<int> counts;
    for (CallInst *marker : findMarkers(module)) {
        loops.push_back(findLoop(*marker));
        if (int count = ++counts[loops.back().name]; count > 1)
            loops.back().name += "." + std::to_string(count);
    }
    return loops;
}

void check(const FlatLoop &flat, const MainLoop &loop)
{
    for (const PragmaItem &item : loop.items()) {
        Type *type = item.address->getType()->getPointerElementType();
        bool isPointer = type->isPointerTy() && isa<Constant>(item.number) &&
                         (isa<AllocaInst>(item.address) || isa<GlobalVariable>(item.address));
        if (item.clause == "scratch" ? holdsPointers(type) : isPointer)
            throw Error{loop.location, "'" + item.name.str() +
                                           "' is or holds pointers: name the numbers, as in " +
                                           item.name.str() + "[0:n]"};
        const auto *count = dyn_cast<ConstantInt>(item.number);
        if (item.clause == "every" && count && count->getSExtValue() < 1)
            throw Error{loop.location, "'every' needs a count of at least 1, or auto"};
    }
    rejectUnresumable(flat);
    rejectUnresumableThreads(flat, *loop.function);
}

bool leavesLoop(const Instruction &instruction)
{
    return isOneOf(calleeName(instruction),
                   "mpipmem_ipv_end mpipmem_ipv_abandon mpipmem_ipv_unwind");
}

// What runs between the runtime's start and its end. Optimization may have moved some of an
// iteration out of the loop proper.
Blocks findRegion(Instruction &start)
{
    Blocks region;
    region.insert(start.getParent()->splitBasicBlock(start.getNextNode()));
    for (size_t i = 0; i < region.size(); i++) {
        auto leave = find_if(*region[i], leavesLoop);
        if (leave != region[i]->end())
            region[i]->splitBasicBlock(leave->getNextNode());
        else
            region.insert(succ_begin(region[i]), succ_end(region[i]));
    }
    return region;
}

bool mayVersionInPlace(const MainLoop &loop)
{
    return loop.versionsUnnamed ||
           any_of(loop.arrays, [](const Array &array) { return array.copyReason.empty(); });
}

size_t countAccesses(const std::vector<Kernel> &kernels)
{
    size_t count = 0;
    for (const Kernel &kernel : kernels)
        count += kernel.accesses.size();
    return count;
}

void versionInPlace(MainLoop &loop)
{
    if (!loop.start)
        return; // the loop turned out to be dead code
    Blocks unordered = findRegion(*cast<Instruction>(loop.start));
    Analyses analyses(*loop.function);
    Blocks region = inProgramOrder(*loop.function, analyses.loops);
    region.remove_if([&](BasicBlock *block) { return !unordered.count(block); });
    std::vector<Kernel> kernels = findKernels(region, analyses);
    chooseMethods(loop, kernels, analyses);
    if (!mayVersionInPlace(loop))
        return;
    dropUnrelated(loop, kernels);
    size_t accesses = countAccesses(kernels);
    for (Function *callee : loop.callees) {
        Analyses inCallee(*callee);
        accesses += countAccesses(findKernels(inProgramOrder(*callee, inCallee.loops), inCallee));
    }
    if (accesses > MAX_ACCESSES)
        return copyAll(loop, "the loop has too many loads and stores to follow");
    redirect(region, kernels, analyses);
    for (Function *callee : loop.callees) {
        Analyses inCallee(*callee);
        Blocks blocks = inProgramOrder(*callee, inCallee.loops);
        redirect(blocks, findKernels(blocks, inCallee), inCallee);
    }
}

std::string report(const MainLoop &loop)
{
    std::string text;
    for (const Array &array : loop.arrays) {
        std::string explanation = array.explanation;
        if (!array.copyReason.empty())
            explanation += (explanation.empty() ? "copied: " : "; copied: ") + array.copyReason;
        if (array.call)
            text += loop.location + ": " + array.name + ": " + explanation + "\n";
    }
    for (const std::string &note : loop.notes)
        text += loop.location + ": " + note + "\n";
    return text;
}

} // namespace

void checkLoops(const Unit &unit)
{
    LLVMContext context;
    std::unique_ptr<Module> module = link({unit}, context);
    for (const MainLoop &loop : findLoops(*module))
        check(FlatLoop(loop), loop);
}

std::string transform(const Program &program, const std::string &output, bool keepDebugInfo)
{
    LLVMContext context;
    std::unique_ptr<Module> module = link(program.units, context);
    std::vector<MainLoop> loops = findLoops(*module);
    for (MainLoop &loop : loops)
        check(FlatLoop(loop), loop);
    for (MainLoop &loop : loops)
        inlineIfSmall(loop);
    for (MainLoop &loop : loops) {
        std::vector<Function *> functions{loop.function};
        append_range(functions, loop.callees);
        runPasses(functions, "sroa"); // frees the variables whose addresses went to callees
    }

    Clocks clocks(*module);
    std::vector<Summary> summaries;
    for (MainLoop &loop : loops) {
        refreshBlocks(loop);
        summaries.push_back(summarize(loop, clocks, program.statelessFunctions));
    }
    SmallPtrSet<Function *, 8> registered;
    for (MainLoop &loop : loops)
        registerLocals(*loop.function, registered);
    for (size_t i = 0; i < loops.size(); i++)
        makeResumable(loops[i], summaries[i]);
    clocks.instrument();

    SmallPtrSet<Function *, 8> simplified;
    for (MainLoop &loop : loops)
        if (mayVersionInPlace(loop) &&
            (simplified.insert(loop.function).second || !loop.callees.empty()))
            simplifyKernels(loop);
    std::string text;
    for (MainLoop &loop : loops) {
        if (mayVersionInPlace(loop))
            versionInPlace(loop);
        text += report(loop);
    }
    if (!keepDebugInfo)
        StripDebugInfo(*module);
    if (verifyModule(*module, &errs()))
        throw Error{"mpipmem-ipv", "the transformed program is invalid; this is a bug in mpipmem"};
    if (LLVMWriteBitcodeToFile(wrap(module.get()), output.c_str()))
        throw Error{output, "cannot be written"};
    return text;
}

} // namespace ipv

import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.LongAdder;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.nodes.PersistentNode;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.recipes.shared.SharedValue;
import org.apache.curator.framework.recipes.shared.SharedValueListener;
import org.apache.curator.framework.recipes.shared.SharedValueReader;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.details.ServiceCacheListener;
import org.apache.zookeeper.CreateMode;

/**
 * Curator's side of rows/recipes/workloads.rs. Answers each line of its input with a number:
 *
 * <pre>
 * WORKLOAD SERVERS PATH MILLISECONDS   steps a second, with a session for each server named
 * load SERVER PATH NODES               nanoseconds to fill a cache
 * </pre>
 */
public class CuratorRecipes {
    interface Step {
        void run() throws Exception;
    }

    interface Indexed {
        void run(int index) throws Exception;
    }

    private static final ExecutorService THREADS = Executors.newCachedThreadPool();
    private static final byte[] VALUE = new byte[100];

    private final CuratorFramework[] sessions;
    private final String path;
    private final Deque<AutoCloseable> opened = new ArrayDeque<>();
    /** What the second session's listener has heard. */
    private final BlockingQueue<Object> heard = new LinkedBlockingQueue<>();

    private volatile boolean stopped;
    private long writes;

    public static void main(String[] args) {
        // The default is too small for the listing of a large cache.
        System.setProperty("jute.maxbuffer", String.valueOf(64 << 20));
        // Closing a queue interrupts its consumer, which logs that as an error.
        System.setProperty("org.slf4j.simpleLogger.log.org.apache.curator.framework.recipes.queue", "off");
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            try {
                String[] words = line.split(" ");
                var round = new CuratorRecipes(words[1].split(","), words[2]);
                long number = Long.parseLong(words[3]);
                double answer = words[0].equals("load") ? round.load(number) : round.rate(words[0], number);
                round.close();
                System.out.println(answer);
            } catch (Exception error) {
                throw new IllegalStateException(line, error);
            }
        });
        System.exit(0);
    }

    private CuratorRecipes(String[] servers, String path) throws Exception {
        this.path = path;
        sessions = new CuratorFramework[servers.length];
        together(servers.length, index -> {
            sessions[index] = CuratorFrameworkFactory.builder().connectString(servers[index])
                    .ensembleTracker(false).retryPolicy(new RetryNTimes(3, 100)).build();
            sessions[index].start();
            sessions[index].blockUntilConnected();
        });
    }

    private void close() throws Exception {
        for (var recipe : opened) {
            recipe.close();
        }
        together(sessions.length, index -> sessions[index].close());
    }

    private <T extends AutoCloseable> T keep(T recipe) {
        opened.push(recipe);
        return recipe;
    }

    private static Future<?> spawn(Step step) {
        return THREADS.submit(() -> {
            try {
                step.run();
            } catch (Exception error) {
                Thread.getDefaultUncaughtExceptionHandler().uncaughtException(Thread.currentThread(), error);
            }
        });
    }

    /** Runs `work` for all indices at once, the first on this thread. */
    private static void together(int count, Indexed work) throws Exception {
        var others = new ArrayList<Future<?>>();
        for (int next = 1; next < count; next++) {
            int index = next;
            others.add(spawn(() -> work.run(index)));
        }
        work.run(0);
        for (var other : others) {
            other.get();
        }
    }

    private double rate(String workload, long milliseconds) throws Exception {
        var steps = steps(workload);
        var done = new LongAdder();
        var loops = spawn(() -> together(steps.size(), index -> {
            while (!stopped) {
                steps.get(index).run();
                done.increment();
            }
        }));
        while (done.sum() < sessions.length) {
            Thread.sleep(1);
        }
        Thread.sleep(milliseconds / 4);
        long before = done.sum(), start = System.nanoTime();
        Thread.sleep(milliseconds);
        double rate = (done.sum() - before) * 1e9 / (System.nanoTime() - start);
        stopped = true;
        loops.get(60, SECONDS);
        return rate;
    }

    /** Each is repeated on a thread of its own. */
    private List<Step> steps(String workload) throws Exception {
        return switch (workload) {
            case "Barrier" -> List.of(barrier());
            case "DoubleBarrier" -> List.of(this::doubleBarrier);
            case "SharedValue" -> List.of(sharedValue());
            case "Cache" -> List.of(cache());
            case "Queue" -> List.of(queue());
            case "Group" -> List.of(group());
            case "Discovery" -> List.of(discovery());
            default -> {
                var steps = new ArrayList<Step>();
                for (int index = 0; index < sessions.length; index++) {
                    steps.add(contender(workload, index));
                }
                yield steps;
            }
        };
    }

    private Step contender(String workload, int index) {
        var zk = sessions[index];
        return switch (workload) {
            case "Mutex" -> hold(new InterProcessMutex(zk, path));
            case "RwLock" -> {
                var lock = new InterProcessReadWriteLock(zk, path);
                yield hold(index % 4 == 0 ? lock.writeLock() : lock.readLock());
            }
            case "Semaphore" -> {
                var semaphore = new InterProcessSemaphoreV2(zk, path, 3);
                yield () -> semaphore.acquire().close();
            }
            case "Latch" -> () -> {
                try (var latch = new LeaderLatch(zk, path, "id")) {
                    latch.start();
                    latch.await();
                }
            };
            case "Counter" -> {
                // The pauses of our counter: random, and doubling from 1 ms to 64.
                var counter = new DistributedAtomicLong(zk, path, new ExponentialBackoffRetry(1, 20, 64));
                yield () -> {
                    while (!counter.increment().succeeded()) {}
                };
            }
            default -> throw new IllegalArgumentException(workload);
        };
    }

    private static Step hold(InterProcessLock lock) {
        return () -> {
            lock.acquire();
            lock.release();
        };
    }

    private Step barrier() {
        var setter = new DistributedBarrier(sessions[0], path);
        var waiter = new DistributedBarrier(sessions[1], path);
        return () -> {
            setter.setBarrier();
            var passed = spawn(waiter::waitOnBarrier);
            setter.removeBarrier();
            passed.get();
        };
    }

    private void doubleBarrier() throws Exception {
        var members = new DistributedDoubleBarrier[sessions.length];
        together(members.length, index -> {
            members[index] = new DistributedDoubleBarrier(sessions[index], path, members.length);
            members[index].enter();
        });
        together(members.length, index -> members[index].leave());
    }

    private void hear(Object expected) throws InterruptedException {
        while (!heard.take().equals(expected)) {}
    }

    private Step sharedValue() throws Exception {
        var writer = keep(new SharedValue(sessions[0], path, new byte[0]));
        var reader = keep(new SharedValue(sessions[1], path, new byte[0]));
        reader.getListenable().addListener(new SharedValueListener() {
            public void valueHasChanged(SharedValueReader value, byte[] data) {
                heard.add(new String(data));
            }

            public void stateChanged(CuratorFramework zk, ConnectionState state) {}
        });
        writer.start();
        reader.start();
        return () -> {
            String data = String.valueOf(++writes);
            writer.setValue(data.getBytes());
            hear(data);
        };
    }

    /** Starts a cache of the path on `zk`, and returns once it has loaded. */
    private CuratorCache follow(CuratorFramework zk, CuratorCacheListener... listeners) throws InterruptedException {
        var loaded = new CountDownLatch(1);
        var cache = keep(CuratorCache.build(zk, path));
        cache.listenable().addListener(CuratorCacheListener.builder().forInitialized(loaded::countDown).build());
        List.of(listeners).forEach(cache.listenable()::addListener);
        cache.start();
        loaded.await();
        return cache;
    }

    private long load(long nodes) throws InterruptedException {
        long start = System.nanoTime();
        var cache = follow(sessions[0]);
        long elapsed = System.nanoTime() - start;
        if (cache.size() != nodes) {
            throw new IllegalStateException("loaded " + cache.size() + " nodes");
        }
        return elapsed;
    }

    private Step cache() throws Exception {
        sessions[1].create().forPath(path);
        follow(sessions[1], (type, old, node) -> heard.add(type));
        return () -> {
            sessions[0].setData().forPath(path, VALUE);
            hear(CuratorCacheListener.Type.NODE_CHANGED);
        };
    }

    /** GroupMember is these two parts, but has no listener. */
    private Step group() throws Exception {
        String member = path + "/member";
        follow(sessions[1], (type, old, node) -> heard.add(List.of(type, (node == null ? old : node).getPath())));
        return () -> {
            try (var node = new PersistentNode(sessions[0], CreateMode.EPHEMERAL, false, member, VALUE)) {
                node.start();
                node.waitForInitialCreate(60, SECONDS);
                hear(List.of(CuratorCacheListener.Type.NODE_CREATED, member));
            }
            hear(List.of(CuratorCacheListener.Type.NODE_DELETED, member));
        };
    }

    private ServiceDiscovery<Void> directory(CuratorFramework zk) throws Exception {
        var discovery = keep(ServiceDiscoveryBuilder.builder(Void.class).client(zk).basePath(path).build());
        discovery.start();
        return discovery;
    }

    private Step discovery() throws Exception {
        var discovery = directory(sessions[0]);
        var cache = keep(directory(sessions[1]).serviceCacheBuilder().name("api").build());
        cache.addListener(new ServiceCacheListener() {
            public void cacheChanged() {
                heard.add(cache.getInstances().size());
            }

            public void stateChanged(CuratorFramework zk, ConnectionState state) {}
        });
        cache.start();
        var instance = ServiceInstance.<Void>builder().name("api").id("id").address("10.0.0.1").port(80).build();
        return () -> {
            discovery.registerService(instance);
            hear(1);
            discovery.unregisterService(instance);
            hear(0);
        };
    }

    private Step queue() throws Exception {
        var bytes = new QueueSerializer<byte[]>() {
            public byte[] serialize(byte[] item) {
                return item;
            }

            public byte[] deserialize(byte[] item) {
                return item;
            }
        };
        var consumer = new QueueConsumer<byte[]>() {
            public void consumeMessage(byte[] item) {
                heard.add(item.length);
            }

            public void stateChanged(CuratorFramework zk, ConnectionState state) {}
        };
        var producer = keep(QueueBuilder.builder(sessions[0], null, bytes, path + "/items").buildQueue());
        producer.start();
        // With a lock path, delivery is at least once, as ours is.
        keep(QueueBuilder.builder(sessions[1], consumer, bytes, path + "/items").lockPath(path + "/claims")
                .buildQueue()).start();
        return () -> {
            producer.put(VALUE);
            hear(VALUE.length);
        };
    }
}
